from fluxion.devices.stock import Stock

class Ways:
    def __init__(self, stock: Stock) -> None: ...
