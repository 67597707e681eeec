"""The small files from which the fuzzer starts, each with the reader and the option that it is for."""

from tests.items.workbooks import LINKS, MAIN, PACKAGE, TYPE

GZIP = b"GZIP"  # what follows is to be compressed
PART = b"\f"  # it is followed by the letter of a workbook's part, and the XML inside that part's root

_PARTS = {
    b"c": (
        "[Content_Types].xml",
        f'<Types xmlns="{PACKAGE}/content-types">%s</Types>',
        f'<Override PartName="/xl/workbook.xml" ContentType="{TYPE}.sheet.main+xml"/>'
        f'<Override PartName="/xl/sharedStrings.xml" ContentType="{TYPE}.sharedStrings+xml"/>',
    ),
    b"w": (
        "xl/workbook.xml",
        f'<workbook {MAIN} xmlns:r="{LINKS}">%s</workbook>',
        '<workbookPr/><sheets><sheet name="Data" sheetId="1" r:id="a"/></sheets>',
    ),
    b"r": (
        "xl/_rels/workbook.xml.rels",
        f'<Relationships xmlns="{PACKAGE}/relationships">%s</Relationships>',
        f'<Relationship Id="a" Type="{LINKS}/worksheet" Target="worksheets/sheet1.xml"/>',
    ),
    b"f": (
        "xl/styles.xml",
        f"<styleSheet {MAIN}>%s</styleSheet>",
        '<numFmts><numFmt numFmtId="164" formatCode="#,##0.00;[Red](#,##0.00)"/><numFmt numFmtId="165" '
        'formatCode="000"/></numFmts><cellXfs><xf/><xf numFmtId="14"/><xf numFmtId="164"/><xf numFmtId="165"/>'
        '<xf numFmtId="22"/><xf numFmtId="46"/><xf numFmtId="9"/></cellXfs>',
    ),
    b"t": (
        "xl/sharedStrings.xml",
        f"<sst {MAIN}>%s</sst>",
        "".join(f"<si><t>{each}</t></si>" for each in ("supplier", "amount", "paid_on", "A_x000D_b", "at", "took")),
    ),
    b"s": (
        "xl/worksheets/sheet1.xml",
        f"<worksheet {MAIN}>%s</worksheet>",
        '<sheetData><row r="1"><c r="A1" t="s"><v>0</v></c><c r="B1" t="s"><v>1</v></c><c r="C1" t="s"><v>2</v></c>'
        '</row><row r="2"><c r="A2" t="s"><v>3</v></c><c r="B2" s="2"><v>10.5</v></c><c r="C2" s="1"><v>46054</v></c>'
        '</row><row r="3"><c r="A3" s="3"><v>7</v></c><c r="B3"><f>B2*2</f><v>21</v></c></row></sheetData>',
    ),
}


def workbook_parts(content):
    """The XML by each part's name. A part that `content` does not give is the usual one."""
    given = {piece[:1]: piece[1:] for piece in content.split(PART)}
    return {name: root.encode() % given.get(key, usual.encode()) for key, (name, root, usual) in _PARTS.items()}


_PLAIN = "supplier,amount,paid_on\nAcme,10.50,13/02/2026\nBolt,20.00,01/02/2026\nCrux,x,\n"
_REPORT = (
    "Spending\n\nSupplier;Amount;Paid on\nAcme;1.000,50;13.02.2026\nAcme;2,00;14.02.2026\nAcme total;1.002,50;\n"
    "Page 1 of 2\nSupplier;Amount;Paid on\nBolt;3,25;15.02.2026\nBolt;4,00;1.2.2026\nBolt total;7,25;\n"
    "Total;1.009,75;\n\nEnd of report\n"
)
_KINDS = (
    "supplier\tamount\tcurrency\tquantity\trate\tat\ttook\tok\textra\n"
    'Acme\t£1,200.50\tGBP\t2\t0.5\t2026-02-01 10:00\t1:02:03\tyes\t{"a": 1}\n'
    "Bolt\t(3.00)\tEUR\t1\t\t13/02/2026 1:05 pm\t\tn\t\nCrux\t4\t\t3\t1e-3\t\t\t\t[]\n"
)
_JSON_LINES = (
    '{"supplier": "Acme", "amount": 10.50, "paid_on": "2026-02-01", "extra": {"a": [1.5]}}\n'
    '{"supplier": "B\\u00e9", "amount": "2.00", "paid_on": null, "ok": true, "quantity": 2, "rate": 1e-3}\n\n'
    '{"amount": -3, "supplier": 7}\n'
)
_TYPED_CELLS = (
    '\fs<sheetData><row><c t="s"><v>0</v></c><c t="s"><v>1</v></c><c t="s"><v>4</v></c><c t="s"><v>5</v></c></row>'
    '<row><c t="inlineStr"><is><t>Acme</t></is></c><c><v>1.5E1</v></c><c s="4"><v>46054.5</v></c><c s="5"><v>1.25</v>'
    '</c></row><row><c t="b"><v>1</v></c><c t="e"><v>#N/A</v></c></row><row><c t="inlineStr"><is><r><t>B</t></r></is>'
    '</c><c s="6"><v>0.25</v></c><c t="d"><v>2026-02-01T10:00:00</v></c></row></sheetData>'
    '<mergeCells><mergeCell ref="C2:D2"/></mergeCells>'
)
_TEXTS = [
    ("payments", {}, _PLAIN),
    ("payments", {}, GZIP.decode() + _PLAIN),
    ("payments", {}, _REPORT),
    ("payments", {}, '\ufeffsupplier,amount,note\r\n"A ""B"", C",1.50,"two\r\nlines"\r\n="007","1,200.00",\r\n'),
    ("payments", {}, "supplier|amount|Dr/Cr|\nAcme|1.50|Dr|\nBolt|2.25|Cr|\nCrux|3.00|Cr|\n"),
    ("payments", {"signs": "Dr=-;Cr=+"}, "supplier,amount\nAcme,1.50 Dr\nBolt,Cr 2.25\n"),
    ("payments", {"columns": "amount=Credit - Debit"}, "supplier,Debit,Credit\nAcme,1.50,\nBolt,,2.25\n"),
    ("payments", {"escape_char": "\\"}, 'supplier,amount\nA\\,b,1.50\n"C\\"d",2.25\nE\\\nf,3\n'),
    ("payments", {"header_line": "0"}, "Acme,1.50,2026-02-01\nBolt,2.25,2026-02-02\n"),
    ("payments", {"expected_sum": "30.50"}, _PLAIN.replace("Crux,x,\n", "")),
    ("many kinds", {}, _KINDS),
    ("payments", {}, _JSON_LINES),
    ("many kinds", {}, _JSON_LINES),
    ("feed", {}, "H,2026-02-01\nD,Acme,1.50\nN,note\nD,Bolt,2.25\nD,Crux,1\nT,3,4.75\n"),
    ("fixed width", {}, "Acme     10.502026-02-01\nBolt     -2.25\nCrux  1,200.002026-02-13\n"),
    ("fixed-width feed", {}, "DAcme  001050D01022026\nDBolt  000225C13022026\nDCrux  000100C13022026\nT00300001375\n"),
    ("orders", {}, "number,total,sku,quantity,price\n1,3.50,x,1,1.50\n,,y,2,1\n2,1.25,,,\n3,2,x,1,1\n3,2,z,1,1\n"),
    ("feed of orders", {}, "O,1,3.50\nL,x,1,1.50\nL,y,2,1.00\nO,2,0.00\nO,3,1.00\nL,x,1,1.00\n"),
    ("many kinds", {}, _TYPED_CELLS),
    *(("payments", {}, (PART + key).decode() + usual) for key, (_, _, usual) in _PARTS.items()),
]
SAMPLES = [
    *((reader, option, text.encode()) for reader, option, text in _TEXTS),
    ("payments", {"encoding": "utf-16"}, _PLAIN.encode("utf-16")),
]
