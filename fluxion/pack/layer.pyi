from fluxion.pack.model import Cause

class Layer:
    @property
    def cause(self) -> Cause: ...
