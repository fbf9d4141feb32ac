"""Wires the loops of `unstale sqs` together."""

from unstale.daemon import http, process, sidecar
from unstale.errors import InputError
from unstale.settings import Settings, dynamodb_rules
from unstale.store.client import Store
from unstale.worker.janitor import Janitor
from unstale.worker.messages import MessageReader
from unstale.worker.sqs.consumer import Consumer
from unstale.worker.sqs.queue import Queue


def serve(settings: Settings) -> bool:
    """Returns at a signal, or with False after a crash."""
    if not settings.sqs_queue_url:
        raise InputError("name the queue, with --sqs-queue-url or UNSTALE_SQS_QUEUE_URL")
    process.configure_log()
    janitor = Janitor(Store(settings.redis_url, settings.layout))
    store = Store(settings.redis_url, settings.layout)
    reader = MessageReader(
        settings.passes(store, janitor.wake), dynamodb_rules.read(settings.dynamodb_rules)
    )
    consumer = Consumer(Queue(settings.sqs_queue_url), reader)
    consumer.check()
    loops = consumer.loops | {"janitor": janitor.run}
    routes = http.routes([*consumer.vitals, janitor.vitals])
    return sidecar.run(settings, loops, routes, redis=store.address, queue=settings.sqs_queue_url)
