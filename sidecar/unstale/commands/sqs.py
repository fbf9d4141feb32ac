"""`unstale sqs`."""

import click

from unstale.commands.common import FAILED, with_settings
from unstale.settings import Settings


@click.command(
    epilog="""\b
Examples:
  unstale sqs --sqs-queue-url https://sqs.eu-west-1.amazonaws.com/123456789012/cache
  unstale sqs --config unstale.toml"""
)
@with_settings(
    *("sqs_queue_url", "dynamodb_rules", "redis_url", "namespace", "tag_prefix", "settle"),
    *("sweep_prefixes", "epochs", "dead_letter", "decision_log", "listen"),
)
def sqs(settings: Settings) -> None:
    """Apply the events of an SQS queue. It needs no Kafka.

    The region, credentials and endpoint come from boto3's own configuration.
    """
    from unstale.daemon.sqs import serve

    if not serve(settings):
        raise SystemExit(FAILED)
