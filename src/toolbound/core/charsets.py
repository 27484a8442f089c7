"""What the name of an encoding means on the web, where it often stands for a wider one."""

import codecs

_WIDER = {
    "iso8859-1": "cp1252",
    "iso8859-9": "cp1254",
    "tis-620": "cp874",
    "shift_jis": "cp932",
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "euc_kr": "cp949",
    "big5": "cp950",
}
_UNKNOWN_TO_PYTHON = {"windows-31j": "cp932", "x-sjis": "cp932", "windows-874": "cp874"}


def codec_for(label: str) -> str:
    """Return the codec that reads text with this label. Raises `LookupError` if there is none."""
    name = codecs.lookup(_UNKNOWN_TO_PYTHON.get(label.lower(), label)).name
    return _WIDER.get(name, name)
