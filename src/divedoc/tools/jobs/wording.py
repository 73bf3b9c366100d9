"""The library's errors name Python arguments as the way out. A command's user needs its options instead."""

import re

OPTIONS_FOR_ARGUMENTS = {
    r"open it with load_pages\(source, password=\.\.\.\)": "pass its password with --password",
    r"call load_pages again, or pass its bytes to keep them": "repeat the command",
    r"column_map=\{'(\w+)': (?:'(\w+)'|None)\}": r"--column \1=\2",
    r"\bcolumn_map\b": "--column",
    r"\bsystem='(prefix|drop)'": r"--system \1",
    r", or pass text_only=True|; with Trainer, set remove_unused_columns=False": "",
}


def in_command_words(error: object) -> str:
    """
    >>> in_command_words("has no page; name the column as in column_map={'image': 'scan'}, or pass text_only=True")
    'has no page; name the column as in --column image=scan'
    """
    message = str(error)
    for argument, option in OPTIONS_FOR_ARGUMENTS.items():
        message = re.sub(argument, option, message)
    return message
