"""A real gateway in front of engines that note what they are sent, and do as a test says."""

import asyncio
import json
from dataclasses import dataclass
from threading import Thread

import httpx
from aiohttp import web
from prometheus_client.parser import text_string_to_metric_families

from agents.emulator.fleet import fleet_of, port_of
from benchmarks.pools import start_lone_gateway
from benchmarks.ports import free_ports
from benchmarks.stack import eventually
from tests.support import scenario_of
from twin.specs.roles import ROLES

CHAT = "/v1/chat/completions"
HELLO = {"model": "m", "messages": [{"role": "user", "content": "hello"}]}
HANDOVER = {"do_remote_prefill": True, "remote_block_ids": [[1, 2, 3]], "unknown_future_key": 7}
USAGE = {"prompt_tokens": 9, "completion_tokens": 2, "total_tokens": 11}


def two_by_two(engine, decode_reads=False):
    scenario = scenario_of(cluster__prefill__nodes=2, cluster__decode__nodes=2)
    return fleet_of(scenario, "c", engine, free_ports(4), decode_reads)


def metric_of(client, name, **labels):
    """Return the sum of a gateway's series that have the labels."""
    families = text_string_to_metric_families(client.get("/metrics").raise_for_status().text)
    samples = [each for family in families for each in family.samples]
    named = [each for each in samples if each.name == f"twinpath_gateway_{name}"]
    return sum(each.value for each in named if labels.items() <= each.labels.items())


@dataclass
class Call:
    to: str
    role: str
    path: str
    body: dict
    request: web.Request
    cancelled: bool = False


async def answer(call, handover=HANDOVER):
    if not call.body.get("stream"):
        extra = {"kv_transfer_params": handover} if "kv_transfer_params" in call.body else {}
        choices = [{"index": 0, "text": f"{call.role} {call.body.get('prompt')}"}]
        return web.json_response({"id": call.to, "choices": choices, "usage": USAGE} | extra)
    response = await begin(call)
    await response.write(f"data: {json.dumps({'choices': [], 'usage': USAGE})}\n\ndata: [DONE]\n\n".encode())
    return response


async def begin(call):
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(call.request)
    await response.write(b'data: {"id": "x", "choices": [{"index": 0, "te')
    await asyncio.sleep(0.01)
    await response.write(b'xt": "%s"}]}\n\n' % call.role.encode())
    return response


async def hang(call):
    await asyncio.Event().wait()


async def drop(call):
    await asyncio.sleep(0.1)
    call.request.transport.abort()
    return web.Response()


def status(code):
    async def refuse(call):
        await asyncio.sleep(0.1)
        return web.json_response({"error": {"message": f"{call.role} says no"}}, status=code)

    return refuse


def error_event(code):
    """Answer as SGLang does when its scheduler refuses a streamed request."""

    async def refuse(call):
        error = {"object": "error", "message": f"{call.role} says no", "type": "Refused", "code": code}
        events = f"data: {json.dumps({'error': error})}\n\ndata: [DONE]\n\n"
        return web.Response(text=events, content_type="text/event-stream")

    return refuse


def then(first, second):
    async def both(call):
        await first(call)
        return await second(call)

    return both


class Rig:
    def __init__(self, stack, engine, *options, decode_reads=False, fleet=None, **environment):
        self.engine = engine
        self.fleet = fleet or two_by_two(engine, decode_reads)
        self.calls = []
        self.script = {role: [] for role in ROLES}
        """Each side does the next thing in its script, and once that is empty it answers."""
        self.pages_asked = []
        self._loop = asyncio.new_event_loop()
        Thread(target=self._loop.run_forever, daemon=True).start()
        self._runners = {each.name: self._wait(self._serve(each)) for each in self.fleet.instances}
        self.process, self.url = start_lone_gateway(stack, self.fleet, *options, **environment)
        self.client = httpx.Client(base_url=self.url, trust_env=False, timeout=30)

    def post(self, path=CHAT, **fields):
        return self.client.post(path, json=(HELLO if path == CHAT else {"model": "m"}) | fields)

    def sent(self, role):
        return [call for call in self.calls if call.role == role]

    def health(self):
        return self.client.get("/health").json()

    def metric(self, name, **labels):
        return metric_of(self.client, name, **labels)

    def log(self):
        return self.process.log.read_text()

    def settle(self):
        eventually(lambda: self.health() == {"plan": 0, "in_flight": 0, "queued": 0, "out_of_service": 0}, 20)
        self.calls = []
        self.script = {role: [] for role in ROLES}

    async def respond(self, call):
        return await (self.script[call.role] or [answer]).pop(0)(call)

    def other_routes(self):
        return []

    def stop_listening(self, *names):
        for name in names:
            self._wait(self._runners.pop(name).cleanup())

    def close(self):
        self.process.kill()
        self.stop_listening(*self._runners)
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _wait(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _serve(self, instance):
        async def post(request):
            call = Call(instance.name, instance.role, request.path, await request.json(), request)
            self.calls.append(call)
            try:
                return await self.respond(call)
            except asyncio.CancelledError:
                call.cancelled = True
                raise

        async def get(request):
            self.pages_asked.append(request.path)
            return web.json_response({"data": [{"id": "m"}]})

        application = web.Application(client_max_size=2**27)
        application.add_routes(self.other_routes())
        application.add_routes([web.post("/{path:.*}", post), web.get("/{path:.*}", get)])
        runner = web.AppRunner(application, handler_cancellation=True, shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", port_of(instance)).start()
        return runner
