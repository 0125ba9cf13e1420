import click
from click.shell_completion import get_completion_class

from svmcli.cli import console


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print a shell's tab completion script.

    \b
    Example:
      eval "$(svmcli completion bash)"
    """
    completion_class = get_completion_class(shell)
    assert completion_class
    root_command = context.find_root().command
    console.print_result(completion_class(root_command, {}, "svmcli", "_SVMCLI_COMPLETE").source())
