"""Keep e-mail addresses from a model, with a state and two handlers.

python examples/state_handlers.py
"""

import re
from dataclasses import dataclass, field

from edgewise.compose import END, START, Context, Graph

ADDRESS = re.compile(r"[\w.'%+-]+@[\w-]+(?:\.[\w-]+)+")


@dataclass
class Vault:
    """The state. Each run gets a fresh one."""

    addresses: dict[str, str] = field(default_factory=dict[str, str])


def hide(text: str, vault: Vault) -> str:
    """A `pre` handler makes the node's input. Handlers never overlap, so they may write."""

    def token_for(address: re.Match[str]) -> str:
        token = f"<address {len(vault.addresses) + 1}>"
        vault.addresses[token] = address[0]
        return token

    return ADDRESS.sub(token_for, text)


def restore(text: str, vault: Vault) -> str:
    """A `post` handler makes the node's output."""
    for token, address in vault.addresses.items():
        text = text.replace(token, address)
    return text


def model(request: str) -> str:
    """A stand-in for a model, which knows nothing of the state."""
    print(f"The model sees: {request}")
    return f"Done: {request}"


def sign(answer: str, ctx: Context[Vault]) -> str:
    """A node reads the state from its context."""
    return f"{answer} ({len(ctx.state.addresses)} hidden)"


graph = Graph[str, str, Vault](name="private")
graph.add_node("model", model, pre=hide, post=restore)
graph.add_node("sign", sign)
graph.add_edges(START, "model", "sign", END)
app = graph.compile()

if __name__ == "__main__":
    print(app.sync.invoke("introduce sales@example.com to help@example.org"))
    print(app.sync.invoke("thank help.desk@my-shop.example.net"))
