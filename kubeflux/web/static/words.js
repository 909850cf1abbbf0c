// Numbers and times, worded as the commands word them.

import { now } from "./server.js";

export const number = (value) => value.toLocaleString("en", { maximumFractionDigits: 1 });
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const seconds = (moment) => (moment ? Date.parse(moment) / 1000 : null);
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1) + (text.endsWith(".") ? "" : ".");

export function span(length) {
  const whole = Math.round(Math.abs(length));
  for (const [large, small, size, part] of [["d", "h", 86400, 3600], ["h", "m", 3600, 60], ["m", "s", 60, 1]]) {
    const rest = Math.floor((whole % size) / part);
    if (whole >= size) return `${Math.floor(whole / size)}${large}${rest ? ` ${rest}${small}` : ""}`;
  }
  return `${whole}s`;
}

export function relative(moment) {
  const ahead = seconds(moment) - now();
  if (ahead > -2 && ahead < 1) return "now";
  const length = span(Math.abs(ahead) < 600 ? ahead : Math.round(ahead / 60) * 60);
  return ahead > 0 ? `in ${length}` : `${length} ago`;
}

export const absolute = (at) => new Date(at * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

/** A gang is called "KIND NAMESPACE/NAME". */
export function partsOf(gang) {
  const [, kind = "", namespace = "", name] = gang.match(/^(?:(\S+) )?(?:([^/]*)\/)?(.*)$/s);
  return { kind, namespace, name };
}
