"""Finding a request's operation, at a cost that does not grow with the number of operations."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from paceline.adapter import PathIndex, Route
from paceline.driver import Finder, Operation, may_overlap, tidy_path

from ._limits import OperationLimits, operations_of
from ._templates import Template

_Entry = tuple[str, Template, Operation]


class Matcher:
    """A contract's operations. Those with no rule count too: `/users/me` is not `/users/{id}`."""

    def __init__(self, contract: Sequence[OperationLimits]) -> None:
        pairs = list(zip(contract, operations_of(contract), strict=True))
        self.limited = [operation for limits, operation in pairs if limits.rules]
        self._based = [
            (limits.method, Template(base + limits.path), operation)
            for limits, operation in pairs
            for base in limits.bases
        ]
        self._bare = [
            (limits.method, Template(limits.path), operation) for limits, operation in pairs
        ]
        self._find_based = _Index(self._based).find

    def finder(self, routes: Collection[Route]) -> Finder:
        return _Index(self._bare).find if self.lacks_base(routes) else self._find_based

    def lacks_base(self, routes: Collection[Route]) -> bool:
        """Whether an app has the paths only without their base, as it does behind a proxy."""
        shapes = {_shape(Template(route.template)) for route in routes if route.template}
        based, bare = (
            any(_shape(template) in shapes for _, template, _ in entries)
            for entries in (self._based, self._bare)
        )
        return bare and not based

    def unserved(self, routes: Collection[Route]) -> list[str]:
        """Name the limited operations that no route could answer."""
        shapes: defaultdict[str, set[str]] = defaultdict(set)
        for route in routes:
            if route.name and route.template:
                for method in route.name.partition(" ")[0].split(","):
                    shapes[method].add(tidy_path(route.template))
        shapes["HEAD"] |= shapes["GET"]
        exact = {
            (m, _shape(Template(each))) for m, templates in shapes.items() for each in templates
        }
        missing = dict.fromkeys(self.limited)
        for method, template, operation in self._bare if self.lacks_base(routes) else self._based:
            shape = _shape(template)
            if operation in missing and (
                not exact.isdisjoint({(method, shape), ("*", shape)})
                or any(may_overlap(shape, each) for each in shapes[method] | shapes["*"])
            ):
                del missing[operation]
        return [operation.name for operation in missing]


class _Index:
    def __init__(self, entries: Iterable[_Entry]) -> None:
        self._by_method: dict[str, PathIndex[tuple[Template, Operation]]] = {}
        # Frameworks answer HEAD by running the GET handler, unless HEAD has its own.
        ranked = sorted(entries, key=lambda entry: (entry[1].precedence, entry[0] != "HEAD"))
        for method, template, operation in ranked:
            for each in ("GET", "HEAD") if method == "GET" else (method,):
                index = self._by_method.setdefault(each, PathIndex())
                index.add(template.shape, (template, operation))

    def find(self, route: Route | None, method: str, path: str, root: str) -> Operation | None:
        index = self._by_method.get(method)
        if index is None or (route and route.template is None):  # no handler will run
            return None
        path = path.removesuffix("\n")  # a router whose patterns end in `$` overlooks it
        found = (root and _lookup(index, root.rstrip("/") + path)) or _lookup(index, path)
        if found is None and route and route.template:
            # The route takes more than the document says, as `{name:path}` does.
            found = _lookup(index, route.template)
        return found if found and (found.own or found.shared) else None


def _lookup(index: PathIndex[tuple[Template, Operation]], path: str) -> Operation | None:
    """Try a path as it is, then as the routers that overlook stray slashes would see it."""
    if found := _exactly(index, path):
        return found
    tidy = tidy_path(path)
    return (tidy != path and _exactly(index, tidy)) or _exactly(index, f"{tidy}/")


def _exactly(index: PathIndex[tuple[Template, Operation]], path: str) -> Operation | None:
    for template, operation in index.candidates(path):
        if template.pattern.fullmatch(path):
            return operation
    return None


def _shape(template: Template) -> str:
    return tidy_path(template.shape)
