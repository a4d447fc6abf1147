"""Formats that are not read, known by their first bytes so that the refusal can name them."""

import io
import re
import zipfile

from marginqp.core.errors import InputError

_CSV, _SHEET, _UNPACK = "Export it as CSV", "Save the sheet as CSV", "Unpack it"
_MATLAB = "Save it again with save('data.mat', 'X', 'y', '-v7')"
_R = "Export it with write.csv"

#: The pattern of the first bytes, the format's name, and the remedy.
_FORMATS = [
    (rb"\xd0\xcf\x11\xe0|\x09[\0\x02\x04\x08][\x04-\x10]\0", "an Excel workbook (.xls)", _SHEET),
    (rb"MATLAB 7\.3", "a MATLAB 7.3 file (HDF5)", _MATLAB),
    (rb"Octave-1-|# Created by Octave.*\n# name: .*\n# name: ", "in Octave's own format", _MATLAB),
    (rb"\x89HDF|CDF[\x01\x02\x05]", "an HDF5 or NetCDF file", "Save the arrays with numpy.savez"),
    (rb"ARROW1|FEA1.\0", "a Feather (Arrow) file", "Export it as Parquet"),
    (rb"\x80[\x02-\x05]", "a Python pickle, which could run code", "Export it as CSV, Parquet or npz"),
    (rb"RD[XAB][23]\n|X\n\0\0\0[\x02\x03]", "an R data file (.rds or .RData)", _R),
    (rb"\$FL[23]@", "an SPSS file (.sav)", _CSV),
    (rb"<stata_dta>|[\x71-\x73][\x01\x02]\x01\0", "a Stata file (.dta)", _CSV),
    (rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}", "a SAS file", _CSV),
    (rb"SQLite format 3\0", "an SQLite database", "Export a table as CSV"),
    (rb"%PDF-", "a PDF document", "Give the table as CSV"),
    (rb"%%MatrixMarket", "a Matrix Market file", "Save it with its labels in LIBSVM's format"),
    (rb"\x28\xb5\x2f\xfd", "compressed with Zstandard", _UNPACK),
    (rb"7z\xbc\xaf|Rar!\x1a", "a 7-Zip or RAR archive", _UNPACK),
    (rb".{257}ustar(\0|  \0)", "a tar archive", _UNPACK),
    (rb'(\xef\xbb\xbf)?\s*(\{\s*"[^"\n]*"\s*:|\[\s*[\[{])', "JSON", _CSV),
    (
        rb"(\xef\xbb\xbf)?\s*<(?i:\?xml|!doctype|html|table)[\s>]",
        "an HTML or XML page",
        "Download the data file itself, or save the table as CSV",
    ),
]
#: The start of the name of a member that marks a zip archive as a workbook.
_WORKBOOKS = {
    "xl/": "an Excel workbook (.xlsx)",
    "content.xml": "an OpenDocument spreadsheet (.ods)",
    "Index/Document.iwa": "a Numbers spreadsheet",
}


def refuse_unread_format(raw: bytes) -> None:
    head = raw[: 2**20]
    for pattern, name, remedy in _FORMATS:
        if re.match(pattern, head, re.DOTALL):
            raise InputError(f"It is {name}, and that format is not read. {remedy}.")
    if raw.startswith(b"PK\x03\x04"):
        try:
            members = zipfile.ZipFile(io.BytesIO(raw)).namelist()
        except (zipfile.BadZipFile, ValueError, NotImplementedError) as error:
            raise InputError(f"It is a damaged zip, npz or Excel file ({error}). Fetch it again.") from None
        for start, name in _WORKBOOKS.items():
            if any(member.startswith(start) for member in members):
                raise InputError(f"It is {name}, and that format is not read. {_SHEET}.")
        if not all(member.endswith(".npy") for member in members):
            raise InputError(f"It is a zip archive, and that format is not read. {_UNPACK}.")
