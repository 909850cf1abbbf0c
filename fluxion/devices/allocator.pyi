from fluxion.devices.inventory import Inventory

class Allocator:
    def __init__(self, inventory: Inventory) -> None: ...
