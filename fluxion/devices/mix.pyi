from fluxion.devices.inventory import Inventory

class Mix:
    def __init__(self, inventory: Inventory) -> None: ...
