"""What a call to the API server can raise, apart from TimeoutError."""


class ApiError(Exception):
    """The API server answered, and said no."""

    def __init__(self, code: int, reason: str = "", message: str = "") -> None:
        super().__init__(code, reason, message)
        self.code = code
        self.reason = reason
        self.message = message

    def __str__(self) -> str:
        status = f"{self.code} {self.reason}".strip()
        return f"{self.message} ({status})" if self.message else status

    @property
    def transient(self) -> bool:
        """Whether the same request may succeed later. After a 5xx, a write may even have taken effect."""
        return self.code in (401, 408, 429) or self.code >= 500


class NotFound(ApiError):
    def __init__(self, code: int = 404, reason: str = "NotFound", message: str = "") -> None:
        super().__init__(code, reason, message)


class Conflict(ApiError):
    """A stale version, a failed precondition, or (reason `AlreadyExists`) a name that is taken."""

    def __init__(self, code: int = 409, reason: str = "Conflict", message: str = "") -> None:
        super().__init__(code, reason, message)


class Unreachable(ConnectionError):
    """No answer came. A write may or may not have taken effect."""


class NoCredentials(ConnectionError):
    """Credentials could not be renewed, so the request was not sent. The next request tries again."""


class KubeconfigError(ValueError):
    """Credentials are missing or malformed. The message never holds one."""


class HandlerFailed(Exception):
    """A store's handler raised, so what it keeps no longer follows the cluster. Only a restart mends that."""


class NotLeader(Exception):
    """This process does not hold the Lease, so the write was not sent."""


def api_error(code: int, reason: str = "", message: str = "") -> ApiError:
    """The most specific error for an HTTP status."""
    return {404: NotFound, 409: Conflict}.get(code, ApiError)(code, reason, message)
