from fluxion.devices.inventory import Inventory
from fluxion.devices.mix import Mix

class Allocator:
    def __init__(self, inventory: Inventory, mix: Mix) -> None: ...
