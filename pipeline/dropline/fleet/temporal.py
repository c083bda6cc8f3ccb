"""Reaching Temporal, and the one workflow. Dispatch, heartbeats, cancellation and retry are all Temporal's."""

import asyncio
import functools
import re
from datetime import timedelta

from temporalio import workflow
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest, DescribeTaskQueueRequest
from temporalio.client import Client
from temporalio.common import RetryPolicy
from temporalio.runtime import LoggingConfig, Runtime, TelemetryConfig, TelemetryFilter
from temporalio.service import RPCError, RPCStatusCode, TLSConfig

from dropline.fleet.calls import ACTIVITY, Call
from dropline.fleet.credentials import Login
from dropline.util.errors import ConfigError, DroplineError, Transient
from dropline.util.text import one_line

RPC_SECONDS = 10
LONGEST = timedelta(days=30)  # the home's own time limits end a round long before
BEAT_SECONDS = 2
_LEAST_SILENCE = 5 * BEAT_SECONDS
# The limit ends the calls of a home that never comes back. One that is there just calls again.
_RETRIES = RetryPolicy(timedelta(seconds=0.5), maximum_interval=timedelta(seconds=3), maximum_attempts=200)
_TLS_FAULT = re.compile(r"InvalidCertificate\(\w+|AlertReceived\(\w+|InvalidMessage\(\w+|(?i:tls|certificate)\w*")


def silence_of(call: Call) -> float:
    """After this long without a heartbeat, Temporal gives the call to another worker."""
    return max(call.silence, _LEAST_SILENCE)


@workflow.defn(name="DroplineRound", sandboxed=False)
class Round:
    @workflow.run
    async def run(self, call: Call) -> None:
        await workflow.execute_activity(
            ACTIVITY,
            call,
            task_queue=call.queue,
            start_to_close_timeout=LONGEST,
            heartbeat_timeout=timedelta(seconds=silence_of(call)),
            retry_policy=_RETRIES,
        )


@functools.cache
def _runtime() -> Runtime:
    """Its warnings are of ordinary things, such as the end of an activity that was cancelled."""
    return Runtime(telemetry=TelemetryConfig(logging=LoggingConfig(TelemetryFilter("ERROR", "ERROR"))))


async def is_polled(client: Client, queue: str) -> bool:
    """Temporal lists a worker for minutes after it has gone, so only False proves anything."""
    request = DescribeTaskQueueRequest(
        namespace=client.namespace,
        task_queue=TaskQueue(name=queue),
        task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY,
    )
    found = await client.workflow_service.describe_task_queue(request, timeout=timedelta(seconds=RPC_SECONDS))
    return bool(found.pollers)


async def connect(login: Login, identity: str) -> Client:
    """Raises `Transient`, or `ConfigError` where waiting will not help."""
    ca, cert, key = (text.encode() or None for text in (login.ca, login.cert, login.cert_key))
    tls = TLSConfig(server_root_ca_cert=ca, domain=login.server_name or None, client_cert=cert, client_private_key=key)
    try:
        async with asyncio.timeout(RPC_SECONDS):
            client = await Client.connect(
                login.address,
                namespace=login.namespace,
                api_key=login.api_key or None,
                tls=tls if login.uses_tls else False,
                identity=identity,
                runtime=_runtime(),
            )
            await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace=login.namespace))
    except (RuntimeError, ValueError, RPCError, TimeoutError) as error:
        raise explain(login, error) from None
    return client


def explain(login: Login, error: BaseException) -> DroplineError:
    """In words that stay the same while the fault does, as they are written into every waiting file."""
    where, said = f"Temporal at {login.address}", str(error)
    status = error.status if isinstance(error, RPCError) else None
    if status in (RPCStatusCode.UNAUTHENTICATED, RPCStatusCode.PERMISSION_DENIED) or re.search(
        "Unauthenticated|PermissionDenied", said
    ):
        return ConfigError(f"{where} refused the login. Check the API key or certificate, and the namespace.")
    if status is RPCStatusCode.NOT_FOUND and "amespace" in said:
        fix = "Correct the name, or make it with `temporal operator namespace create`."
        return ConfigError(f'{where} has no namespace "{login.namespace}". {fix}')
    fault = _TLS_FAULT.search(said)
    if login.uses_tls and fault:
        fix = "Check that it speaks TLS, and the authority, the server's name and the client's certificate."
        return ConfigError(f"TLS with {where} failed ({fault[0].replace('(', ': ')}). {fix}")
    if status in (RPCStatusCode.RESOURCE_EXHAUSTED, RPCStatusCode.INVALID_ARGUMENT, RPCStatusCode.FAILED_PRECONDITION):
        return Transient(f"{where} refused a request ({one_line(said, 200)}). See its log.")
    return Transient(f"{where} does not answer. Start it, or check its address and TLS settings.")
