"""Loads chat models by name: a LangChain provider's, as in `"openai:gpt-5.5"`, or `"local:"` and a Hugging Face ID."""

from typing import Any

from langchain_core.runnables import Runnable, RunnableBinding

from langchain_cove.local.chat import DEFAULT_MODEL, EmbeddedChatModel
from langchain_cove.providers.base import get_adapter_by_name, unwrap_model
from langchain_cove.providers.connections import MAX_TIMEOUT_SECONDS
from langchain_cove.runtime.context import DEFAULT_TIMEOUT
from langchain_cove.runtime.errors import InputError, SetupError, describe_error

Model = Runnable[Any, Any]
LOCAL = "local"
EMBEDDED_CONCURRENCY = 8  # Further calls would only queue inside the model.


class NamedModel(RunnableBinding[Any, Any]):
    """A model that pickles as its name, because HTTP clients cannot be pickled."""

    load_args: tuple[str, str | None, float] | None = None

    def __reduce_ex__(self, protocol: Any) -> Any:
        return (_load, self.load_args) if self.load_args else super().__reduce_ex__(protocol)


def is_local(llm: Model | str | None) -> bool:
    """Return whether `llm` is or names the embedded model. None selects the embedded model."""
    if isinstance(llm, Runnable):
        return get_embedded_model(llm) is not None
    return llm is None or (isinstance(llm, str) and llm.partition(":")[0] == LOCAL)


def get_embedded_model(llm: Model) -> EmbeddedChatModel | None:
    """Return the embedded model behind any wrappers, such as `with_retry`, or None if `llm` is another model."""
    model = unwrap_model(llm)
    return model if isinstance(model, EmbeddedChatModel) else None


def load_model(llm: Model | str | None, *, base_url: str | None = None, timeout: float = DEFAULT_TIMEOUT) -> Model:
    """Build a chat model from its name.

    The model can be pickled. No temperature is set. LangChain's LLM cache works, for a streamed draft too.

    Args:
        llm: A name such as "openai:gpt-5.5", None for the embedded model, or a Runnable, which is returned unchanged.
        base_url: The URL of the server that hosts the named model. For `azure_openai:`, the endpoint.
        timeout: The request timeout in seconds.
    """
    if isinstance(llm, Runnable):
        return llm
    if is_local(llm):
        if base_url:
            raise InputError("a base URL needs the name of a served model, such as openai:NAME")
        return EmbeddedChatModel(model=(llm or "").partition(":")[2] or DEFAULT_MODEL)
    if not isinstance(llm, str) or not llm.strip():
        raise InputError(f"llm must be a chat model, a Runnable or a name such as 'openai:gpt-5.5', not {llm!r}")
    return _load(llm, base_url, min(timeout, MAX_TIMEOUT_SECONDS))


def _load(name: str, base_url: str | None, timeout: float) -> Model:
    from langchain.chat_models import init_chat_model

    options = get_adapter_by_name(name.partition(":")[0]).get_load_options(name, base_url, timeout)
    try:
        model = init_chat_model(name, **options)
    except Exception as error:
        raise SetupError(f"cannot load the model {name!r}: {describe_error(error)}") from error
    return NamedModel(bound=model, load_args=(name, base_url, timeout))
