from array import array

from graphs.records import Edge, Vertex

class Table:
    types: array[int]
    ids: array[int]
    uniq_ids: array[int]
    sizes: array[int]
    ranks: array[int]
    down: array[int]
    names: list[str]
    units: list[str]
    paths: list[str]
    roots: list[int]
    other_edges: list[tuple[int, int, str]]
    type_codes: dict[str, int]
    properties: dict[int, dict[str, str]]
    basenames: dict[int, str]
    other_paths: dict[int, dict[str, str]]
    children: dict[int, list[int]]
    def __init__(self, capacity: int) -> None: ...
    def find(self, key: str) -> int: ...
    def add(self, record: Vertex) -> list[tuple[str, str]]: ...
    def link(self, edge: Edge) -> bool: ...
    def odd_paths(self, parents: list[int]) -> dict[int, str]: ...
