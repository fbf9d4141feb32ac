"""`unstale run`, `unstale worker` and `unstale sqs` run until a signal stops them."""

import click

from unstale.commands.common import FAILED, with_settings
from unstale.settings import OPTIONS, Settings


def _settings_outside(*toml_tables: str) -> list[str]:
    return [name for name, each in OPTIONS.items() if each.in_file.split(".")[0] not in toml_tables]


@click.command(
    epilog="""\b
Examples:
  unstale run --connectors connectors/base,connectors/prod
  unstale run --config unstale.toml"""
)
@with_settings(*_settings_outside("aws"))
def run(settings: Settings) -> None:
    """Run the sidecar: connector files, beat, worker and HTTP."""
    from unstale.daemon import sidecar

    if not sidecar.serve(settings, is_worker_only=False):
        raise SystemExit(FAILED)


@click.command(
    epilog="""\b
Examples:
  unstale worker --kafka kafka:9092 --redis-url redis://cache:6379/0
  unstale worker --group cache-eu --redis-url redis://cache-eu:6379/0
  unstale worker --raw connectors/
  unstale worker --shadow"""
)
@click.option("--shadow", is_flag=True, help="Log what it would delete, and write nothing.")
@with_settings(*_settings_outside("aws", "connect", "sources"))
def worker(settings: Settings, shadow: bool) -> None:
    """Run the worker and HTTP alone, on Kafka and Redis."""
    from unstale.daemon import sidecar

    if not (sidecar.shadow(settings) if shadow else sidecar.serve(settings, is_worker_only=True)):
        raise SystemExit(FAILED)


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
    from unstale.daemon import sidecar

    if not sidecar.serve_sqs(settings):
        raise SystemExit(FAILED)
