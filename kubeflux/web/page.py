"""The page's routes, and who may use them: only a browser on this machine that has the page itself open."""

from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler
from yarl import URL

from kubeflux.web.dry_runs import Supposition
from kubeflux.web.outlook import NotReady, Outlook
from kubeflux.web.sight import Unknown
from kubeflux.web.views import cluster, queue, teams, timeline
from kuberuntime import kinds
from sidecar.rpc.access import is_local

_STATIC = Path(__file__).with_name("static")
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_MAX_BODY = 4 * 2**20
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}

Query = Mapping[str, str]


def application(outlook: Outlook) -> web.Application:
    app, api = web.Application(middlewares=[_guard, _failures], client_max_size=_MAX_BODY), _Api(outlook)
    app.on_response_prepare.append(_add_headers)
    for file in (each for each in _STATIC.iterdir() if each.suffix in _TYPES):
        app.router.add_get("/" if file.name == "index.html" else f"/static/{file.name}", _file(file))
    for view in (
        api.about,
        api.queue,
        api.gang,
        api.explain,
        api.timeline,
        api.plan,
        api.cluster,
        api.node,
        api.teams,
    ):
        app.router.add_get(f"/api/{view.__name__}", _view(view))
    app.router.add_post("/api/whatif", api.what_if)
    return app


class _Api:
    def __init__(self, outlook: Outlook) -> None:
        self._outlook = outlook

    async def about(self, query: Query) -> object:
        return self._outlook.about()

    async def queue(self, query: Query) -> object:
        search, team, namespace = (query.get(key, "") for key in ("q", "team", "namespace"))
        running = query.get("state") == "running"
        return queue.queue(self._outlook.sight(), running, search, team, namespace, _number(query, "page"))

    async def gang(self, query: Query) -> object:
        sight, name = self._outlook.sight(), query.get("name", "")
        placement = {pod.name: pod.node for pod in sight.members.get(name, ())}
        if self._outlook.confined and name in sight.running:
            placement = (await self._outlook.explain(name))[0].running
        return queue.gang(sight, name, placement)

    async def explain(self, query: Query) -> object:
        found, nodes = await self._outlook.explain(query.get("name", ""))
        return {"explanation": found, "planned": nodes, "racks": self._outlook.sight().racks_of(nodes)}

    async def timeline(self, query: Query) -> object:
        outlook = self._outlook
        sight, cache = outlook.sight(), None if outlook.confined else outlook.mirror().cache
        return timeline.timeline(sight, cache, outlook.clock(), query.get("q", ""), _number(query, "page"))

    async def plan(self, query: Query) -> object:
        planned, sight = await self._outlook.planned_nodes(), self._outlook.sight()
        return {gang: sorted({*sight.racks_of(nodes).values()}) for gang, nodes in planned.items()}

    async def cluster(self, query: Query) -> object:
        self._outlook.mirror()  # refuses a page that reads one namespace
        return cluster.cluster(self._outlook.sight(), query.get("q", ""), _number(query, "page"))

    async def node(self, query: Query) -> object:
        return cluster.node(self._outlook.sight(), self._outlook.mirror().cache, query.get("name", ""))

    async def teams(self, query: Query) -> object:
        outlook = self._outlook
        if refusal := outlook.mirror().origin.forbidden.get(kinds.TEAM):
            raise PermissionError(f"Teams cannot be read: {refusal}")
        found = outlook.mirror().standings(outlook.sight().status.waiting)
        return teams.teams(found, outlook.usage, _number(query, "days") or 7, outlook.clock())

    async def what_if(self, request: web.Request) -> web.Response:
        supposed = msgspec.json.decode(await request.read(), type=Supposition)
        return _json(await self._outlook.dry_runs.what_if(supposed))


@web.middleware
async def _guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Another site's page reaches loopback by rebinding its own name, or by a cross-site request."""
    host = request.headers.get("Host", "")
    if not _is_loopback(host):
        raise web.HTTPForbidden(text="This page is served only under a loopback name, such as localhost.")
    foreign = request.headers.get("Origin", f"http://{host}") != f"http://{host}"
    if foreign or (
        request.path != "/" and request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")
    ):
        raise web.HTTPForbidden(text="This page answers no other site.")
    return await handler(request)


def _is_loopback(host: str) -> bool:
    """On any port, since a tunnel may have changed it."""
    try:
        url = URL(f"http://{host}")
        return url.user is None and url.path_qs == "/" and is_local(f"{url.host}:{url.port}")
    except ValueError:
        return False


@web.middleware
async def _failures(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except NotReady:
        raise web.HTTPServiceUnavailable(text="The cluster is still being read.") from None
    except PermissionError as error:
        raise web.HTTPForbidden(text=str(error)) from None
    except Unknown as error:
        raise web.HTTPNotFound(text=str(error)) from None
    except ValueError as error:
        raise web.HTTPBadRequest(text=str(error)) from None


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


def _file(path: Path) -> Handler:
    body = path.read_bytes()

    async def send(request: web.Request) -> web.Response:
        return web.Response(body=body, content_type=_TYPES[path.suffix], charset="utf-8")

    return send


def _view(view: Callable[[Query], Awaitable[object]]) -> Handler:
    async def send(request: web.Request) -> web.Response:
        return _json(await view(request.query))

    return send


def _json(value: object) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), content_type="application/json")


def _number(query: Query, key: str) -> int:
    text = query.get(key) or "0"
    if not (text.isascii() and text.isdigit() and len(text) < 10):
        raise ValueError(f"{key}: expected a whole number")
    return int(text)
