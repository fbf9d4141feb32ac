"""Talks to one SQS queue through boto3. Threads may share a `Queue`."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from unstale.errors import InputError, UnavailableError
from unstale.worker.messages import Message

try:
    import boto3
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError
    from botocore.parsers import ResponseParserError
except ImportError:
    raise InputError("SQS needs boto3; pip install 'unstale[aws]'") from None

PER_CALL = 10
"""SQS gives, deletes or hides at most this many messages at once."""

# SQS allows 20. A poll that is open at shutdown must end first, or what it takes stays hidden.
_WAIT_S = 5
_NO_QUEUE = "check UNSTALE_SQS_QUEUE_URL, and that AWS_DEFAULT_REGION is the queue's"
_MISTAKES = {
    "QueueDoesNotExist": _NO_QUEUE,
    "AWS.SimpleQueueService.NonExistentQueue": _NO_QUEUE,
    "InvalidAddress": _NO_QUEUE,
    "NoRegionError": "set AWS_DEFAULT_REGION to the queue's region",
    "NoCredentialsError": "give the process a role, a profile or AWS_ACCESS_KEY_ID and its secret",
    "PartialCredentialsError": "set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
    "ProfileNotFound": "check AWS_PROFILE",
}
_ACTIONS = "ReceiveMessage, DeleteMessage, ChangeMessageVisibility and GetQueueAttributes"


class Facts(NamedTuple):
    visibility_s: int
    has_redrive: bool


class Refused(NamedTuple):
    code: str
    is_final: bool


class QueueError(UnavailableError):
    """Gives only the error's name: AWS's own words can repeat a session token."""

    def __init__(self, url: str, error: Exception) -> None:
        name = type(error).__name__
        if name == "ClientError":
            name = getattr(error, "response", {}).get("Error", {}).get("Code") or name
        remedy = _MISTAKES.get(name, "if it lasts, check boto3's endpoint, region and credentials")
        if name.startswith("AccessDenied"):
            remedy = f"allow {_ACTIONS} on the queue"
        elif name.startswith("Kms"):
            remedy = "check the queue's KMS key, and allow kms:Decrypt on it"
        super().__init__("SQS", url, f"{name}; {remedy}")
        self.is_mistake = name in _MISTAKES


class Queue:
    """Each call may raise QueueError."""

    def __init__(self, url: str) -> None:
        self.url, self.is_fifo = url, url.endswith(".fifo")
        retries = {"mode": "standard", "total_max_attempts": 2}  # The loops try again themselves.
        config = Config(connect_timeout=3, read_timeout=_WAIT_S + 5, retries=retries)
        try:
            self._client = boto3.Session().client("sqs", config=config)
        except (BotoCoreError, ValueError) as error:
            raise InputError(str(QueueError(url, error))) from None

    def facts(self) -> Facts:
        names = ["VisibilityTimeout", "RedrivePolicy"]
        found = self._call("get_queue_attributes", AttributeNames=names).get("Attributes", {})
        return Facts(int(found.get("VisibilityTimeout", 30)), bool(found.get("RedrivePolicy")))

    def receive(self, visibility_s: int) -> list[Message]:
        """Blocks for some seconds while the queue is empty."""
        reply = self._call(
            "receive_message",
            MaxNumberOfMessages=PER_CALL,
            WaitTimeSeconds=_WAIT_S,
            VisibilityTimeout=visibility_s,
        )
        return [
            Message(each["MessageId"], each.get("Body", ""), each["ReceiptHandle"])
            for each in reply.get("Messages", ())
        ]

    def delete(self, receipts: Sequence[str]) -> dict[str, Refused]:
        return self._each("delete_message_batch", receipts)

    def hide(self, receipts: Sequence[str], seconds: int) -> dict[str, Refused]:
        """Hides the messages for that many seconds from now."""
        return self._each("change_message_visibility_batch", receipts, VisibilityTimeout=seconds)

    def _each(self, action: str, receipts: Sequence[str], **more: int) -> dict[str, Refused]:
        """A call that succeeds may still have failed for some of its entries."""
        entries = [{"Id": str(n), "ReceiptHandle": each, **more} for n, each in enumerate(receipts)]
        return {
            receipts[int(each["Id"])]: Refused(each["Code"], each["SenderFault"])
            for each in self._call(action, Entries=entries).get("Failed", ())
        }

    def _call(self, action: str, **arguments: object) -> Mapping[str, Any]:
        try:
            reply: Mapping[str, Any] = getattr(self._client, action)(QueueUrl=self.url, **arguments)
        except (BotoCoreError, ClientError, ResponseParserError) as error:
            raise QueueError(self.url, error) from None
        return reply
