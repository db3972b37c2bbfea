"""``kernelbook copy``."""

import contextlib
from pathlib import Path

import click

from kernelbook.book import copies
from kernelbook.book.lessons import Book
from kernelbook.cli.terminal import select


@click.command("copy")
@click.argument("lesson_id", metavar="ID")
def command(lesson_id: str) -> None:
    """Write a lesson and its kernels into this folder, to edit.

    Nothing is overwritten. Kernels that you have already edited are kept, and the lesson uses them.
    """
    book = Book.locate()
    lesson, *_ = select(book, [lesson_id])
    if lesson.id != lesson_id.rstrip("/"):
        raise click.UsageError(f"{lesson_id} is a topic. Name one lesson, such as {lesson.id}.")
    wanted = {Path(name): path.read_bytes() for name, path in copies.files(lesson).items()}
    kernels = [path for path in wanted if path.parts[0] == "kernels"]
    script = Path(copies.script_name(book, lesson))
    wanted[script] = copies.script(lesson, own_kernels=bool(kernels)).encode()
    try:
        new = {path: data for path, data in wanted.items() if not path.is_file()}
        edited = [path for path in wanted if path not in new and path.read_bytes() != wanted[path]]
        if taken := [path for path in edited if path not in kernels]:
            raise click.ClickException(
                f"{taken[0]} already exists, and differs from the book's. Nothing was written. "
                "Move it, or copy into another folder."
            )
        _write_all(new)
    except OSError as error:
        reason = f"Cannot write {error.filename or 'here'}: {error.strerror}"
        raise click.ClickException(f"{reason}. Nothing was written.") from None
    if not new:
        click.echo("Every file already exists. Nothing was written.")
    elif added := [path for path in new if path != script]:
        folders = ", ".join(sorted({f"{path.parent.as_posix()}/" for path in added}))
        click.echo(f"Wrote {len(added)} files in {folders}")
    for path in edited:
        click.echo(f"Kept your {path}, which differs from the book's. This lesson will use it.")
    click.echo(f"The lesson is {script}. Edit what you like, and run: python {script}")


def _write_all(files: dict[Path, bytes]) -> None:
    """Create every file, or else leave no trace."""
    with contextlib.ExitStack() as undo:
        for path, data in files.items():
            for folder in reversed(path.parents):
                if not folder.is_dir():
                    folder.mkdir()
                    undo.callback(folder.rmdir)
            with path.open("xb") as file:
                undo.callback(path.unlink)
                file.write(data)
        undo.pop_all()
