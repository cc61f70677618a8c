"""Documents as other programs write them."""

import io
import zipfile

import openpyxl
from fpdf import FPDF

STATEMENT = [
    ["Date", "Description", "Paid out", "Paid in", "Balance"],
    ["01 Jan", "Opening balance", "", "", "1,200.00"],
    ["02 Jan", "Café | corner shop", "23.10", "", "1,176.90"],
    ["03 Jan", "Salary", "", "12,100.00", "13,276.90"],
]
_WORD = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'


def pdf_of(rows=STATEMENT, *, pages=1, headings="RIGHT"):
    pdf = FPDF()
    pdf.set_font("helvetica", size=10)
    for number in range(1, pages + 1):
        pdf.add_page()
        pdf.cell(text=f"Statement, page {number}", new_y="NEXT", new_x="LMARGIN", h=20)
        with pdf.table(col_widths=(2, 5, 3, 3, 3), line_height=6) as table:
            for values in rows:
                row, right = table.row(), headings if values is rows[0] else "RIGHT"
                for column, value in enumerate(values):
                    row.cell(value, align=right if column > 1 else "LEFT")
        pdf.cell(text="Thank you for banking with us.", h=30)
    return bytes(pdf.output())


def xlsx_of(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


def zip_of(entries):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in entries.items():
            archive.writestr(name, content)
    return file.getvalue()


def docx_of(heading, rows, prolog=""):
    def paragraph(text, style="Normal"):
        return f'<w:p><w:pPr><w:pStyle w:val="{style}"/></w:pPr><w:r><w:t>{text}</w:t></w:r></w:p>'

    cells = ("".join(f"<w:tc>{paragraph(text)}</w:tc>" for text in row) for row in rows)
    table = "".join(f"<w:tr>{row}</w:tr>" for row in cells)
    body = f"<w:body>{paragraph(heading, 'Heading1')}<w:tbl>{table}</w:tbl></w:body>"
    return zip_of({"word/document.xml": f"{prolog}<w:document {_WORD}>{body}</w:document>"})
