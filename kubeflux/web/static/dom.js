// The only way that elements are made. A string always becomes a text node, so no name from the cluster is markup.

export function h(tag, attributes = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  element.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) {
    if (key === "style") Object.entries(value).forEach((pair) => element.style.setProperty(...pair));
    else if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(key, value);
  }
  element.append(...present(children));
  return element;
}

const present = (children) => children.flat(Infinity).filter(Boolean);
const identity = (element) => element.getAttribute("href") ?? element.textContent;

/** Replaces the contents, and leaves the keyboard's focus on the link or button that had it. */
export function fill(container, ...children) {
  const alike = (name) => [...container.querySelectorAll("a, button")].filter((each) => identity(each) === name);
  const focused = container.contains(document.activeElement) ? identity(document.activeElement) : null;
  const place = focused === null ? -1 : alike(focused).indexOf(document.activeElement);
  container.replaceChildren(...present(children));
  if (place >= 0) alike(focused)[place]?.focus({ preventScroll: true });
}
