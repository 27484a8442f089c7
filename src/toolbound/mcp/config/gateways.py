"""The gateways that `toolbound mcp init` has made, for commands that are not given their files."""

from pathlib import Path

from toolbound.core.errors import ConfigurationError
from toolbound.mcp.policy import Policy
from toolbound.mcp.settings import own_folder


def files_of_servers() -> list[Path]:
    return sorted(own_folder().glob("gateways/*/servers.json"))


def only_gateway() -> str:
    """Return the file of servers of the one gateway. Raises if there is a choice, or none."""
    if len(made := files_of_servers()) != 1:
        choices = f": {'; '.join(map(str, made))}" if made else ""
        raise ConfigurationError(f"name the file of servers with --config{choices}")
    return str(made[0])


def policy_for(config: str | None, policy_file: str | None) -> Policy:
    """Read the policy that is named, or else the one that `init` put beside these servers."""
    if config and not policy_file:
        given = Path(config).expanduser().resolve()
        if given in map(Path.resolve, files_of_servers()):
            return Policy.read(given.with_name("policy.yaml"))
    return Policy.read(policy_file) if policy_file else Policy()
