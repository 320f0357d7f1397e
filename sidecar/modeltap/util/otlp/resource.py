"""The OpenTelemetry resource, from the standard OTEL_* variables."""

from opentelemetry.sdk.resources import Resource


def create_resource() -> Resource:
    return Resource.create({"service.name": get_service_name() or "modeltap"})


def get_service_name() -> str:
    return normalize_service_name(str(Resource.create().attributes["service.name"]))


def normalize_service_name(name: str) -> str:
    return "" if name.startswith("unknown_service") else name  # the SDK's default


def get_environment_name() -> str:
    attributes = Resource.create().attributes
    return str(
        attributes.get("deployment.environment.name")
        or attributes.get("deployment.environment", "")
    )
