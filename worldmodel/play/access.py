"""Who may play."""

import dataclasses
import ipaddress
import secrets

from aiohttp import web

from worldmodel.core.errors import UserError

SHORTEST_TOKEN = 16


@dataclasses.dataclass(frozen=True)
class Access:
    token: str = ""
    is_public: bool = False
    """With neither, only this machine's own browser is let in."""

    @classmethod
    def on(cls, address: str, token: str | None = None, is_public: bool = False) -> "Access":
        """For a server that is bound to `address`. Off loopback a token is made up, unless it is public."""
        if token is not None:
            if is_public:
                raise UserError("--public lets anyone in, and a token is set too. Leave one of them out.")
            if len(token := token.strip()) < SHORTEST_TOKEN or not token.isprintable():
                raise UserError(f"The token needs {SHORTEST_TOKEN} characters or more. Make one: openssl rand -hex 16")
        return cls(token or ("" if is_public or is_loopback(address) else secrets.token_hex(16)), is_public)

    def check(self, request: web.Request) -> None:
        # Browsers let any site open a socket to any server, and say in this header which site it is.
        origin = request.headers.get("Origin")
        if origin is not None and origin.partition("://")[2] != request.host:
            raise web.HTTPForbidden(text="Only this server's own page may connect. Open the address that it printed.")
        if self.token:
            given = request.query.get("token") or request.headers.get("Authorization", "").removeprefix("Bearer ")
            if not secrets.compare_digest(given.encode(errors="replace"), self.token.encode()):
                text = "This server needs its token. Open the whole link that you were given."
                raise web.HTTPUnauthorized(text=text, headers={"WWW-Authenticate": "Bearer"})
        # A proxy brings others in, and a site can point its own name at 127.0.0.1. Both show in `Host`.
        elif not self.is_public and not is_loopback(without_port(request.host)):
            raise web.HTTPForbidden(text="This server is for its own machine. Start it with --token or --public.")


def without_port(host: str) -> str:
    return host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]


def is_loopback(name: str) -> bool:
    try:
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False
