"""Which gang goes next, and which blocked gangs are worth another try. It does no I/O and has no clock."""
