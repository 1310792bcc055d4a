"""A session's socket, and the handshake by which both ends prove that they have the key."""

import asyncio
import hmac
import secrets
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple, TypeVar

from aiohttp import ClientError, ClientSession, ClientWebSocketResponse, TCPConnector, WSMsgType, web
from pydantic import BaseModel, ValidationError
from yarl import URL

from twinpath_connector.errors import Failure, FailureKind
from twinpath_connector.peers.messages import Challenge, Greeting, Welcome
from twinpath_connector.settings import KEY_VARIABLE, is_loopback
from twinpath_connector.tasks import start_job
from twinpath_connector.transfer import Endpoint

M = TypeVar("M", bound=BaseModel)
SESSION_PATH = "/session"
HEARTBEAT_TIMEOUTS = 2
"""aiohttp pings after this many timeouts of silence, and waits half as long again for the answer."""
CLOSE_TIMEOUT_S = 0.1
NONCE_BYTES = 16
MAX_MESSAGE_BYTES = 16 * 2**20


class Credentials(NamedTuple):
    key: str
    identity: Mapping[str, str]
    """Two engines must agree on all of this, and on their weights, before they exchange KV."""

    def proof(self, role: str, address: str, nonces: str) -> str:
        """Prove the key without sending it. The address keeps another host from relaying the proof."""
        return hmac.new(self.key.encode(), f"{role} {address} {nonces}".encode(), "sha256").hexdigest()

    def accepts(self, proof: str, role: str, address: str, nonces: str) -> bool:
        return hmac.compare_digest(proof.encode(), self.proof(role, address, nonces).encode())


class PeerChannel:
    """Typed messages over a WebSocket. It reads all the time, so that heartbeats are answered."""

    def __init__(self, socket: ClientWebSocketResponse | web.WebSocketResponse, peer: str) -> None:
        self.peer = peer
        self._socket = socket
        self._inbox = asyncio.Queue[str | None]()
        self.listening = start_job(self._listen())

    async def send(self, message: BaseModel) -> None:
        try:
            await self._socket.send_str(message.model_dump_json())
        except (ClientError, OSError):
            raise self._gone() from None

    async def receive_text(self) -> str:
        text = await self._inbox.get()
        if text is None:
            self._inbox.put_nowait(None)
            raise self._gone()
        return text

    async def receive(self, kind: type[M]) -> M:
        try:
            return kind.model_validate_json(await self.receive_text())
        except ValidationError:
            raise Failure(
                FailureKind.MISMATCH, f"{self.peer} runs another version of the connector."
            ) from None

    async def close(self) -> None:
        """Close the socket, without waiting long for a peer that may be silent."""
        self.listening.cancel()
        with suppress(ClientError, OSError):
            async with asyncio.timeout(CLOSE_TIMEOUT_S):
                await self._socket.close()

    async def _listen(self) -> None:
        try:
            async for message in self._socket:
                if message.type == WSMsgType.TEXT:
                    self._inbox.put_nowait(message.data)
        finally:
            self._inbox.put_nowait(None)

    def _gone(self) -> Failure:
        return Failure(
            FailureKind.PEER, f"The connector at {self.peer} has closed the session or gone silent."
        )


class Session(NamedTuple):
    """The caller's end of a session."""

    channel: PeerChannel
    endpoint: Endpoint


class Dialler:
    def __init__(self, credentials: Credentials, timeout_s: float) -> None:
        self._credentials = credentials
        self._timeout_s = timeout_s
        self._http = ClientSession(connector=TCPConnector(limit=0))

    async def dial(self, address: str) -> Session:
        try:
            url = URL(f"http://{address}{SESSION_PATH}")
            if not (self._credentials.key or is_loopback(url.host or "")):
                raise Failure(
                    FailureKind.MISMATCH, f"The peer {address} needs {KEY_VARIABLE} on this engine."
                )
            async with asyncio.timeout(self._timeout_s):
                socket = await self._http.ws_connect(
                    url, heartbeat=HEARTBEAT_TIMEOUTS * self._timeout_s, max_msg_size=MAX_MESSAGE_BYTES
                )
                channel = PeerChannel(socket, address)
                try:
                    return Session(channel, await self._shake_hands(channel))
                except BaseException:
                    await channel.close()
                    raise
        except (ClientError, OSError, ValueError) as error:
            raise Failure(
                FailureKind.PEER, f"No connector answers at {address}: {type(error).__name__}."
            ) from None

    async def close(self) -> None:
        await self._http.close()

    async def _shake_hands(self, channel: PeerChannel) -> Endpoint:
        challenge = await channel.receive(Challenge)
        nonce = secrets.token_hex(NONCE_BYTES)
        nonces = challenge.nonce + nonce
        await channel.send(
            Greeting(nonce=nonce, proof=self._credentials.proof("caller", channel.peer, nonces))
        )
        welcome = await channel.receive(Welcome)
        if not self._credentials.accepts(welcome.proof, "peer", channel.peer, nonces):
            raise Failure(
                FailureKind.MISMATCH, f"The connector at {channel.peer} has another {KEY_VARIABLE}."
            )
        ours = self._credentials.identity
        differing = [name for name in ours if welcome.identity.get(name) != ours[name]]
        if differing:
            raise Failure(
                FailureKind.MISMATCH, f"The engine at {channel.peer} differs in {', '.join(differing)}."
            )
        return welcome.endpoint


async def welcome_caller(
    channel: PeerChannel, credentials: Credentials, address: str, endpoint: Endpoint
) -> bool:
    """Do the peer's half of the handshake, and return whether the caller has the key."""
    challenge = Challenge(nonce=secrets.token_hex(NONCE_BYTES))
    await channel.send(challenge)
    greeting = await channel.receive(Greeting)
    nonces = challenge.nonce + greeting.nonce
    if not credentials.accepts(greeting.proof, "caller", address, nonces):
        await channel.send(Welcome(proof="", identity={}, endpoint=Endpoint(name="", spare_address=0)))
        return False
    proof = credentials.proof("peer", address, nonces)
    await channel.send(Welcome(proof=proof, identity=dict(credentials.identity), endpoint=endpoint))
    return True
