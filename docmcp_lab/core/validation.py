"""Validators of arguments and settings. Each raises `InputError` with the parameter's name and value."""

from docmcp_lab.core.errors import InputError


def validate_choice(name: str, value: object, *choices: object) -> None:
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}.")


def validate_range(name: str, value: object, low: float, high: float) -> None:
    if not isinstance(value, int | float) or not low <= value <= high:
        raise InputError(f"{name} must be a number from {low:g} to {high:g}, got {value!r}.")


def validate_integer(name: str, value: object, low: int = 1, high: int | None = None) -> None:
    if not isinstance(value, int) or value < low or (high is not None and value > high):
        bounds = f">= {low}" if high is None else f"from {low} to {high:,}"
        raise InputError(f"{name} must be an integer {bounds}, got {value!r}.")
