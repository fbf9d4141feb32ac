"""Finds the event in a message, inside whatever SNS and EventBridge have wrapped around it."""

from typing import Any

from unstale import events
from unstale.events import BadEventError, requests

_REQUEST = "CacheInvalidationRequested"


def unwrap(body: str) -> dict[str, Any]:
    """Raises BadEventError."""
    document = _parse(body)
    while not is_event(document):
        if "TopicArn" in document:
            document = _from_sns(document)
        elif "detail-type" in document:
            document = _from_eventbridge(document)
        else:
            break
    return document


def is_event(document: dict[str, Any]) -> bool:
    """An event may have fields of any name, so one that looks like AWS's own proves nothing."""
    return "v" in document or "eventType" in document


def _parse(text: str) -> dict[str, Any]:
    return events.parse(text.encode(errors="surrogatepass"))


def _from_sns(envelope: dict[str, Any]) -> dict[str, Any]:
    match envelope:
        case {"Type": "SubscriptionConfirmation"}:
            raise BadEventError("SNS asks to confirm a subscription; open its SubscribeURL")
        case {"Type": "Notification", "Message": str(message)}:
            try:
                return _parse(message)
            except BadEventError as error:
                raise BadEventError(f"in SNS's Message: {error}") from None
    raise BadEventError("it comes from SNS, but is no Notification with a Message")


def _from_eventbridge(envelope: dict[str, Any]) -> dict[str, Any]:
    detail = envelope.get("detail")
    if not isinstance(detail, dict):
        raise BadEventError("EventBridge's detail is no object; put the event there")
    # EventBridge has fields of its own for these two, and senders seldom say them twice.
    is_wrapped_again = "TopicArn" in detail or "detail-type" in detail
    is_request = requests.is_request(detail) or not (is_event(detail) or is_wrapped_again)
    if envelope["detail-type"] == _REQUEST and is_request:
        return {"eventType": _REQUEST, "source": envelope.get("source")} | detail
    return detail
