import gzip
import re
from dataclasses import astuple

import pytest

from kubeflux.sim import traces
from kubeflux.sim.traces import read_trace

CSV = "submit_s,duration_s,pods,gpus_per_pod,user,team,name,requested_s\n110,60,2,4,u1,t1,train,90\n100,0,1,,,,,\n"
SWF = """; MaxNodes: 16
1 100 5 60 12 -1 -1 12 90 -1 1 7 3 9 -1 -1 -1 -1
2 110 5 -1 -1 -1 -1 4 90 -1 5 7 3 -1 -1 -1 -1 -1
3 120 5 30 -1 -1 -1 1 -1 -1 0 -1 -1 -1 -1 -1 -1 -1
3 120 5 10 1 -1 -1 1 -1 -1 2 -1 -1 -1 -1 -1 -1 -1
"""
T = "2027-01-05T08:"
SACCT = f"""JobID|JobName|User|Account|Submit|Start|End|Elapsed|Timelimit|AllocTRES|State
7|"a|b|u1|t1|{T}00:00|{T}01:00|{T}02:00|1-00:01:00|2-00:00:00|cpu=8,gres/gpu:a100=6,gres/gpu=6,node=2|FAILED
7.batch|batch||t1|{T}01:00|{T}01:00|{T}02:00|01:00||cpu=8,gres/gpu=3,node=1|FAILED
8_1|sweep|u2|t1|{T}00:30|{T}01:00|{T}02:00|01:00|UNLIMITED|gres/gpu:h100=1,gres/gpumem=9G,node=1|CANCELLED by 5
8_[2-9]|sweep|u2|t1|{T}00:30|Unknown|Unknown|00:00:00|30:00||PENDING
9|x|u2|t1|{T}00:30|None|{T}02:00|00:00:00|30:00||CANCELLED by 5
10|x|u2|t1|{T}00:30|{T}02:00|{T}02:00|00:00:00|30:00||CANCELLED by 5
11|x|u2|t1|{T}00:30|{T}02:00|Unknown|00:10:00|30:00|gres/gpu=1,node=1|RUNNING
12|prepare|u2|t1|{T}00:30|{T}02:00|{T}03:00|01:00|Partition_Limit|cpu=1,node=1|COMPLETED
"""


@pytest.fixture
def read(tmp_path):
    def read(content, *arguments):
        (tmp_path / "log").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_trace(tmp_path / "log", *arguments)

    return read


def jobs(trace):
    return [astuple(job)[:8] for job in trace.jobs]


def in_columns(text):
    rows = [line.split("|") for line in text.replace("a|b", "a/b").splitlines()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "".join(" ".join(map(str.rjust, row, widths)) + " \n" for row in rows)


@pytest.mark.parametrize(
    "saved",
    [
        CSV,
        gzip.compress(CSV.encode()),
        CSV.replace("\n", "\r\n").encode("utf-16"),
        CSV.replace(",", ";").replace("60", "60,0"),
        CSV.replace(",", " ,\t"),
        CSV.replace(",,,,,", ""),
        "My jobs\n\n" + CSV.replace("submit_s", "Submit S") + ",,,\n# the end\n",
    ],
    ids=["plain", "gzip", "windows", "semicolons", "padded", "short-row", "title"],
)
def test_our_csv_as_people_save_it(read, saved):
    assert jobs(read(saved)) == [(10, 60, 2, 4, "u1", "t1", "train", 90), (0, 1, 1, None, "", "", "", None)]


def test_a_misspelt_column_is_reported(read):
    assert read(CSV.replace("gpus_per_pod", "gpus")).unknown_columns == ["gpus"]


def test_the_standard_workload_format(read):
    assert jobs(read(SWF)) == [
        (0, 60, 12, None, "7", "3", "program9", 90),
        (20, 30, 1, None, "", "", "", None),
    ]
    assert read(SWF).left_out == {"never ran": 1}
    assert [job[2:4] for job in jobs(read(SWF, 8))] == [(2, 6), (1, 1)]


@pytest.mark.parametrize(
    ("printed", "name"),
    [(SACCT, '"a|b'), (SACCT.replace("\n", "|\n"), '"a|b'), (in_columns(SACCT), '"a/b')],
    ids=["parsable2", "parsable", "columns"],
)
def test_sacct(read, printed, name):
    trace = read(printed)
    assert jobs(trace) == [
        (0, 86460, 2, 3, "u1", "t1", name, 172800),
        (30, 60, 1, 1, "u2", "t1", "sweep", None),
    ]
    assert trace.left_out == {"never ran": 3, "had not finished": 1, "asked for no GPU": 1}


def test_sacct_with_other_columns(read):
    printed = "JobID|Submit|Eligible|Start|End|NNodes|TimelimitRaw\n"
    printed += (
        "1|1800000000|Unknown|1800000005|1800000065|3|2\n2|1800000000|1800000065|1800000070|1800000080|1|\n"
    )
    assert jobs(read(printed)) == [(0, 60, 3, None, "", "", "", 120), (65, 10, 1, None, "", "", "", None)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CSV.replace("60", "nan"), "line 2: duration_s is 'nan'"),
        (CSV.replace("60", "-60"), "line 2: duration_s is '-60'"),
        (
            CSV.replace("60", "1e12"),
            "line 2: duration_s is '1e12'; expected a run time between 0 and the limit",
        ),
        (CSV.replace("60", '"1,060"'), "line 2: duration_s is '1,060'"),
        (CSV.replace("0,1,", "0,0,"), "line 3: pods is '0'"),
        (CSV.replace("110", "1e10"), "line 3 and line 2: submitted further apart"),
        (CSV.replace("train", "a,b"), "line 2: 9 cells"),
        (CSV.replace("train", '"train'), "line 2: unexpected end of data"),
        (CSV.replace("duration_s", "time"), "line 1: there is no column duration_s"),
        (CSV.replace("team", "user"), "line 1: two columns are named user"),
        (SWF + "4 130 5\n", "line 6: 3 fields"),
        (SWF.replace(" 60 ", " x "), "line 2: run time is 'x'"),
        (SACCT + "13|x|u2\n", "line 10: 3 cells"),
        (SACCT.replace(f"{T}00:00", "01/05/27"), "line 2: Submit is '01/05/27'"),
        (SACCT.replace("gres/gpu=6,node=2", "gres/+"), "line 2: AllocTRES is .* cut it short"),
        (
            "JobID|JobName|Partition|Account|AllocCPUS|State|ExitCode\n",
            "line 1: there is no column Submit .* run `sacct",
        ),
        ("submit_s,duration_s\n", "no job to replay"),
        ("", "not a job log"),
        (b"\x89PNG\r\n\0\1", "not a job log"),
    ],
    ids=lambda value: re.sub(r"\W+", "-", str(value))[-30:],
)
def test_bad_input_is_named(read, content, message):
    with pytest.raises(ValueError, match=f"log: {message}"):
        read(content)


def test_too_many_jobs_are_refused(read, monkeypatch):
    monkeypatch.setattr(traces, "MAX_JOBS", 1)
    with pytest.raises(ValueError, match="line 3: more than the limit"):
        read(CSV)
