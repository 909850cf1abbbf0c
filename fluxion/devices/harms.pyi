from fluxion.devices.allocator import Allocator

class Harms:
    def __init__(self, allocator: Allocator) -> None: ...
