"""Messages as tools print them and as users paste them."""
# ruff: noqa: E501

import json
import re
import shlex

import jsonschema
import pytest
import typer

import clforge
from clforge.cli.app import create_app
from clforge.diagnosis.explain import MAX_LOG_BYTES, load_messages
from clforge.engine.rule_registry import get_rules
from clforge.formats.errors import Symptom
from tests.support import ROOT
from tests.support import clforge as run

SCHEMA = json.loads((ROOT / "clforge/schemas/findings.json").read_text())
BRIG = "Error: Brig container validation has failed in BRIGAsmPrinter.cpp"
TAIL = "Error: create kernel metadata map using COMgr\nError: Cannot Find Global Var Sizes\nError: Cannot create kernels."
ISA = "amdgcn-amd-amdhsa--"
# Each log, the one rule that explains it, and words of the cause or the fix.
LOGS = [
    ("Shader compiler had memory allocation problem\nError: HSAIL program is not finalized successfully.\nError: BRIG finalization to ISA failed.", "compiler-memory", "32-bit"),
    ("Error: HSAIL program is not finalized successfully.", "compiler-memory", "64-bit"),
    ("Error: BRIG finalization to ISA failed.", "compiler-memory", "64-bit"),
    (f"Error in hsa_operand section, at offset 1234:\nAddress offset exceeds variable size\n{BRIG}", "out-of-bounds", "sizeof"),
    (BRIG, "out-of-bounds", "-O0 hides"),
    (f"store i768 %v\nAddress offset exceeds variable size\n{BRIG}", "out-of-bounds", "never established"),
    (f"t5: i128 = load\nAddress is outside of memory allocated for variable\n{BRIG}", "reserved-type", "ulong"),
    ("Error while BRIG Codegen phase: the binary is incomplete", "runtime-format", "HSAIL container"),
    ("Error while Codegen phase: the binary is incomplete", "not-linked", "never linked"),
    ("it says the binary is incomplete", "runtime-format", "not truncated"),
    ("The status stays at CL_BUILD_IN_PROGRESS, with 100 % CPU", "slow-compile", "optimizer"),
    ("Crash inside clBuildProgram for any gfx1010 source", "driver-fault", "19.7.1"),
    ("clEnqueueNDRangeKernel failed: CL_OUT_OF_RESOURCES", "lds-limit", "32 KiB"),
    ("ld.lld: error: relocation R_AMDGPU_REL32_LO cannot be used against symbol fe_mul; recompile with -fPIC", "inline-without-body", "-fPIC does not help"),
    ("ld.lld: error: undefined hidden symbol: scramble", "undefined-symbol", "static inline"),
    ("ld.lld: error: undefined symbol: __printf_alloc", "undefined-symbol", "source is valid"),
    ("ld.lld: error: undefined symbol: _Z13get_global_idj", "undefined-symbol", "device librar"),
    ("a.cl:7:38: error: passing '__generic uint *' to parameter of type '__private uint *' changes address space of pointer", "address-space", "-cl-std"),
    ("error: access qualifier 'read_write' can not be used for '__read_write image2d_t' prior to OpenCL C version 2.0", "compile-error", "CL2.0"),
    ("error: incompatible integer to pointer conversion passing '__private uint' to parameter of type 'const __private uint *'; take the address with &", "scalar-for-array", "Do not add &"),
    ("warning: excess elements in scalar initializer", "scalar-for-array", "Declare the array"),
    ("error: use of undeclared identifier 'amd_bfe'", "compile-error", "opencl-c.h"),
    ('"/tmp/OCL1.cl", line 5: error: function "amd_bitalign" declared implicitly', "compile-error", "cl_amd_media_ops"),
    ("error: use of undeclared identifier 'get_global_id'", "compile-error", "-save-temps"),
    ("error: local memory (65536) exceeds limit (32768) in 'bucket'", "lds-limit", "__local"),
    ("<unknown>:0:0: stack frame size (300004) exceeds limit (131056) in function 'sieve'", "stack-limit", "private"),
    ("error: instruction not supported on this GPU", "target-feature", "__has_builtin"),
    ("error: '__builtin_amdgcn_sdot4' needs target feature dot1-insts", "target-feature", "__has_builtin"),
    ("<unknown>:0:0: in function k void (): unsupported call to function helper", "driver-fault", "Mesa"),
    ("clCreateImage failed: -59", "image-support", "CL_DEVICE_IMAGE_SUPPORT"),
    ("Error -54 at launch", "workgroup-limit", "reqd_work_group_size"),
    ("clEnqueueNDRangeKernel(): CL_INVALID_WORK_GROUP_SIZE", "workgroup-limit", "256"),
    ("clCreateKernel returns -6", "corrupt", "not out of memory"),
    ("got CL_OUT_OF_HOST_MEMORY", "corrupt", "If this came from clCreateKernel"),
    ("Error: Kernel '&__OpenCL_search_kernel' initialization failed.", "wrong-bits", "32-bit"),
    ("Error: OpenCL offline compilation for the detected target GPU is not supported: gfx1010", "unsupported", "offline device"),
    ("unknown device name: 'gfx1010:xnack-'", "host-call", "suffixes"),
    ("LLVM ERROR: out of memory\nAllocation failed\nPLEASE submit a bug report to LLVM", "compiler-memory", "unroll"),
    ("PLEASE submit a bug report to LLVM\nclang: error: clang frontend command failed due to signal", "compiler-crash", "reduced"),
    (f"Error: COMGR failed to get code object ISA name.\n{TAIL}", "runtime-format", "legacy"),
    (f"Error: Could not find the program ISA {ISA}gfx9-generic\n{TAIL}", "wrong-target", "Generic"),
    (f"Error: The program ISA {ISA}gfx1010 is not compatible with the device ISA {ISA}gfx900\n{TAIL}", "wrong-target", "exactly"),
    (f"Error: COMGR failed to get the metadata.\n{TAIL}", "corrupt", "no metadata note"),
    (TAIL, "corrupt", "amdpal"),
    ("Error: Cannot create kernels.", "corrupt", "properties"),
    ("Unknown Kernel arg metadata", "corrupt", "newer compiler"),
    ("HSA_STATUS_ERROR_INVALID_CODE_OBJECT", "runtime-format", "version 4"),
    ("HSA_STATUS_ERROR_INCOMPATIBLE_ARGUMENTS", "wrong-target", "another processor"),
    ("HSA_STATUS_ERROR_VARIABLE_ALREADY_DEFINED", "corrupt", "twice"),
    ("HSA_STATUS_ERROR_VARIABLE_UNDEFINED", "undefined-symbol", "--no-undefined"),
    ('LoaderError: symbol "finish" is undefined', "undefined-symbol", "--no-undefined"),
    ("The OCL binary image loading failed: different target", "wrong-target", "AMDIL"),
    ("Internal error: Input OpenCL binary is not for the target!", "wrong-target", "AMDIL"),
    ("HW Exception by GPU node-1 (Agent handle: 0x55d0c0a01230) reason :GPU Hang", "step-limit", "endless loop"),
    ("[drm:amdgpu_job_timedout [amdgpu]] *ERROR* ring comp_1.0.0 timeout, signaled seq=7", "step-limit", "barrier"),
    ("CL_INVALID_BINARY", "runtime-format", "stripped"),
    ("clCreateProgramWithBinary returned -42", "runtime-format", "stripped"),
    ("clCreateProgramWithBinary: CL_INVALID_VALUE", "corrupt", "empty"),
    ("clCreateKernel failed (-46)", "missing-kernel", "__OPENCL_VERSION__"),
    ("CL_INVALID_GLOBAL_WORK_SIZE", "host-call", "is 0"),
    ("CL_INVALID_KERNEL_ARGS", "host-call", "never set"),
    ("clBuildProgram returned -66", "host-call", "-Wall"),
    ("OpenCL Compile Error: clBuildProgram failed (CL_BUILD_PROGRAM_FAILURE).", "compile-error", "CL_PROGRAM_BUILD_LOG"),
    ("fatal error: malformed or corrupted AST file: 'could not find file'", "driver-fault", "precompiled"),
    ("warning: local memory global used by non-kernel function", "compile-warning", "clang 22"),
    ("error: Unknown attribute kind (86) (Producer: 'LLVM19' Reader: 'LLVM 15')", "unsupported", "newer LLVM"),
    ("ld.lld: error: unable to find library -legacy", "compile-error", "translates"),
    ("clang: error: unknown argument: '-fno-bin-llvmir'", "compile-error", "translates"),
    ("clang: error: unknown argument '-m-cumode'; did you mean '-mcumode'?", "compile-error", "translates"),
    ("clang: error: unknown argument '-code-object-version=4'; did you mean", "compile-error", "translates"),
    ("warning: unknown warning option '-Wb,-x'", "compile-error", "translates"),
    ("clang: error: unknown argument: '-cl-nv-verbose'", "compile-error", "NVIDIA"),
    ("OpenCL Error: Can't find AMD platform.", "driver-fault", "No AMD OpenCL driver"),
    ("OpenCL Error: clGetPlatformIDs failed (-1001).", "driver-fault", "No AMD OpenCL driver"),
    ("Failed to initialize.", "driver-fault", "CodeXLAnalyzer"),
    ("clGetDeviceIDs returned -1", "driver-fault", "No AMD OpenCL driver"),
    ("Error: unknown device name provided: gfx9999. Cannot compile for this target.", "unsupported", "-l"),
    ("Error: could not detect target GPU -> gfx9999", "unsupported", "-l"),
    ("Error: 'Navi' is not a known device ASIC.", "unsupported", "-l"),
    ("Warning: using unknown target GPU: gfx908; successful compilation and analysis are not guaranteed.", "unsupported", "additional-targets"),
    ("Error: ambiguous target GPU name -> gfx103", "vendor-tool", "several"),
    ("Legacy OpenCL mode (-s cl) is no longer supported on Linux.", "vendor-tool", "-s opencl"),
    ("Source language: rocm-cl not supported.", "vendor-tool", "-s opencl"),
    ("Error: unable to invoke the compiler.", "vendor-tool", "--compiler-bin"),
    ("Error: cannot find OpenCL kernel: nope", "missing-kernel", "--list-kernels"),
    ("Option \u2018O\u2019 does not exist", "vendor-tool", "--O2"),
    ("clang: error: no such file or directory: 'inc\"'", "vendor-tool", "at a space"),
    ("ld.lld: error: cannot open output file nodir/gfx900_k.bin: No such file or directory", "vendor-tool", "Create"),
    ("Building for gfx900... failed.", "compile-error", "status 0"),
    ("Error (reported by the OpenCL Compiler):", "compile-error", "status 0"),
    ("Error (reported by the ROCm OpenCL Compiler):", "compile-error", "status 0"),
    ('"hipErrorNoBinaryForGpu: Unable to find code object for all current devices!"', "wrong-target", "exactly"),
    ("HIP error: no kernel image is available for execution on the device", "wrong-target", "library covers"),
    ("hipModuleLoad: device kernel image is invalid", "runtime-format", "offload bundle"),
    ("RuntimeError: HIP error: invalid device function", "wrong-target", "translation unit"),
    ("hipModuleGetFunction returned hipErrorNotFound", "missing-kernel", "mangled"),
    ("Launch params (512, 1, 1) are larger than launch bounds (256) for kernel k", "workgroup-limit", "smaller block"),
    ("hipErrorLaunchFailure", "workgroup-limit", "AMD_LOG_LEVEL"),
    ("HIP error: an illegal memory access was encountered", "out-of-bounds", "later call"),
    ("k.cl:5:5: error: implicit declaration of function '__asm' is invalid in C99\nk.cl:5:34: error: expected ')'", "legacy-syntax", "no inline assembly"),
    ('"k.cl", line 3: error: identifier "__asm__" is undefined', "legacy-syntax", "no inline assembly"),
    ('"k.cl", line 4: error: expected an expression\n  int a[4] = { };', "legacy-syntax", "{0}"),
    ("fatal error: cannot open file '/usr/lib64/clc/gfx1032-amdgcn-mesa-mesa3d.bc': No such file", "driver-fault", "Clover"),
    ("Instruction does not dominate all uses!\nLLVM ERROR: Broken function found, compilation aborted!", "driver-fault", "invalid LLVM IR"),
    ("clBuildProgram returned -11\nError: Failed to compile source (from CL or HIP source to LLVM IR).", "compile-error", "preceding lines"),
    ("k.cl:1:2: error: use of undeclared identifier 'write_imageui'", "compile-error", "__IMAGE_SUPPORT__"),
    ("k.cl:5:16: error: invalid operand for instruction", "target-feature", "operand"),
    ("fatal error: error in backend: IO failure on output stream: No space left on device\nPLEASE submit a bug report", "driver-fault", "disk space"),
    ("Memory access fault by GPU node-2 on address (nil). Reason: Unknown.\nclFinish: CL_OUT_OF_RESOURCES", "out-of-bounds", "invalid address"),
    ("Callback: Queue 0x7f aborting with error : HSA_STATUS_ERROR_MEMORY_APERTURE_VIOLATION", "out-of-bounds", "invalid address"),
    ("amdgpu 0000:03:00.0: amdgpu: [gfxhub0] no-retry page fault (src_id:0 ring:24)", "out-of-bounds", "invalid address"),
    ("Memory access fault by GPU node-1 on address 0x7f00. Reason: DRAM ECC failure.", "driver-fault", "hardware"),
    ("Error: exactly one input file must be specified.", "vendor-tool", "second input file"),
]  # fmt: skip


@pytest.mark.parametrize(("log", "rule", "words"), LOGS, ids=[log[:50] for log, *_ in LOGS])
def test_each_message_gets_its_one_cause(log, rule, words):
    (explanation,) = clforge.explain(f"miner 1.2 starting\n{log}\nexiting\n")
    assert explanation.rule == rule
    assert words in f"{explanation.message} {explanation.fix}"
    assert explanation.quote == log.splitlines()[explanation.log_line - 2]


@pytest.mark.parametrize(
    ("case", "rule", "expected"),
    [
        ("legacy_inline_asm", "legacy-syntax", "no inline assembly"),
        ("legacy_empty_initializer", "legacy-syntax", "empty initializer"),
        ("gpu_memory_fault", "out-of-bounds", "invalid address"),
        ("mesa_libclc_missing", "driver-fault", "Clover"),
        ("save_temps_io_failure", "driver-fault", "could not write a file"),
        ("image_builtins_undeclared", "compile-error", "__IMAGE_SUPPORT__"),
        ("llvm_verifier_failure", "driver-fault", "invalid LLVM IR"),
        ("comgr_compile_failure", "compile-error", "front end rejected"),
        ("inline_asm_operand", "target-feature", "operand, modifier"),
        ("rga_usage", "vendor-tool", "second input file"),
    ],
)
def test_explain_names_one_cause_for_each_reported_log(case, rule, expected):
    (explanation,) = clforge.explain((ROOT / "tests/logs" / f"{case}.log").read_bytes())
    assert explanation.rule == rule
    assert expected in explanation.message


@pytest.mark.parametrize(
    ("error", "location"),
    [
        ("k.cl:9:3: error: something new", ("k.cl", 9)),
        ('"k.cl", line 2: catastrophic error: something new', ("k.cl", 2)),
        ("error: something new", (None, None)),
        ("ld.lld: error: something new", (None, None)),
    ],
)
def test_explain_quotes_the_first_unknown_error_and_hides_its_symptoms(error, location):
    log = f"CL_BUILD_PROGRAM_FAILURE\n{error}\nk.cl:20:1: error: another\nclCreateKernel failed (-46)\n"
    (explanation,) = clforge.explain(log)
    assert (explanation.quote, explanation.file, explanation.line) == (error, *location)
    assert "BUILD_LOG" not in explanation.fix


def test_explain_keeps_an_error_code_that_only_a_warning_precedes():
    log = "warning: local memory global used by non-kernel function\nclCreateKernel failed (-46)"
    assert [explanation.rule for explanation in clforge.explain(log)] == ["compile-warning", "missing-kernel"]


def test_every_entry_is_tested_and_names_a_real_rule_and_command():
    tested = {clforge.explain(log)[0].message for log, *_ in LOGS}
    commands = typer.main.get_command(create_app([])).commands
    for message in load_messages():
        assert message.cause in tested
        assert clforge.explain(message.rule)[0].rule == message.rule
        _, name, *words = shlex.split(message.next)
        flags = {flag for parameter in commands[name].params for flag in parameter.opts}
        assert {word for word in words if word.startswith("--")} <= flags


@pytest.mark.parametrize("symptom", [entry for entry in Symptom if entry is not Symptom.UNNOTICED])
def test_each_symptom_of_the_audit_is_recognized(symptom):
    assert len(clforge.explain(symptom.value)) == 1


def test_every_rule_is_explained_from_its_definition():
    for rule in get_rules().values():
        (explanation,) = clforge.explain(rule.id)
        assert (explanation.message, explanation.fix) == (f"{rule.summary} {rule.why}", rule.fix)


@pytest.mark.parametrize(
    "pasted",
    [
        "> Error while BRIG Codegen\r\n> phase: the binary is\r\n> incomplete\r\n",
        "\x1b[1;31mERROR WHILE \x1b[0mBRIG CODEGEN PHASE: THE BINARY IS INCOMPLETE",
        "Error while BRIG\u00a0Codegen phase: the binary is incomplete".encode("utf-16"),
        "Error while BRIG Codegen phase: the binary is incomplete".encode("utf-16-be"),
        "Error while BRIG Codegen phase: the binary is incomplete".encode("utf-32"),
        b"started\r\n" + "Error while BRIG Codegen phase: the binary is incomplete".encode("utf-16-le"),
        "Error while BRIG Cod\r\negen phase: the bina\r\nry is incomplete",
        "Error&nbsp;while BRIG Codegen phase&#58; the binary is incomplete",
        b"\xef\xbb\xbfFehler \xfc: Error while BRIG Codegen phase: the binary is incomplete",
    ],
)
def test_a_log_reads_the_same_however_it_was_saved(pasted):
    (explanation,) = clforge.explain(pasted)
    assert "HSAIL container" in explanation.message


@pytest.mark.parametrize(
    "pasted",
    [
        json.dumps({"log": 'error: function "amd_bitalign" declared implicitly'}),
        "error: use of undeclared identifier &#x27;amd_bfe&#x27;",
        "error: use of undeclared identifier \u2018amd_bfe\u2019".encode("cp1252"),
    ],
)
def test_quotes_may_be_escaped_or_curled(pasted):
    assert [entry.rule for entry in clforge.explain(pasted)] == ["compile-error"]


@pytest.mark.parametrize(
    ("start", "location"),
    [
        ("\ufeffk.cl:7:38: ", ("k.cl", 7, 1)),
        ("one\rtwo\r\r\nk.cl:7:38: ", ("k.cl", 7, 3)),
        ("[2024-01-02 12:30:45] [gpu0] 3des.cl:7:38: ", ("3des.cl", 7, 1)),
        ("2024-01-02T12:30:45Z input/CompileSource:7:38: ", ("input/CompileSource", 7, 1)),
        ("Jan 2 12:30:45: ", (None, None, 1)),
    ],
)
def test_a_time_stamp_or_bom_is_not_part_of_the_location(start, location):
    (explanation,) = clforge.explain(f"{start}error: 'x' needs target feature dot1-insts")
    assert (explanation.file, explanation.line, explanation.log_line) == location


@pytest.mark.parametrize(
    "log",
    [
        "",
        "Building for gfx900... succeeded.\nExtracting ISA for gfx900... succeeded.",
        "clCreateKernel ok for blur-gfx900-6 on 2027-01-6\nerror -540\nclCreateKernel took -6.5 ms",
        "clCreateKernel succeeded\noffset = -6",
        "clBuildProgram succeeded\ncrash reporter started",
        "error: cannot connect to the pool",
        "an i128 multiply was lowered",
    ],
)
def test_similar_text_is_not_recognized(log):
    assert clforge.explain(log) == ()


def test_causes_are_ordered_unique_and_hide_the_general_failure():
    error = "C:\\my kernels\\k.cl:4:14: error: 'x' needs target feature dot1-insts\n"
    log = f"CL_BUILD_PROGRAM_FAILURE\n{error * 3}error: undefined hidden symbol: f\n"
    locations = [(entry.rule, entry.file, entry.line, entry.log_line) for entry in clforge.explain(log)]
    assert locations == [
        ("target-feature", "C:\\my kernels\\k.cl", 4, 2),
        ("undefined-symbol", None, None, 5),
    ]


def test_the_command_takes_a_file_standard_input_a_message_or_a_rule(tmp_path):
    (tmp_path / "my log.txt").write_text(f"{BRIG} \x07")
    from_file = run("explain", "my log.txt", cwd=tmp_path)
    assert from_file.returncode == 0
    assert re.search(r"cause: .*\[out-of-bounds\]\n.*\n  next: clforge check SOURCE", from_file.stdout)
    assert "\x07" not in from_file.stdout
    for arguments, given in ((["-"], BRIG), ([BRIG + "x" * 5000], None), (["out-of-bounds"], None)):
        document = json.loads(run("explain", *arguments, "--json", input=given).stdout)
        jsonschema.validate(document, SCHEMA)
        assert [finding["rule"] for finding in document["findings"]] == ["out-of-bounds"]


def test_an_unrecognized_log_is_reported():
    assert "recognizes nothing" in run("explain", "-", input="all is well").stdout
    result = run("explain", "-", "--json", input="all is well")
    assert json.loads(result.stdout) == {"findings": []}
    assert "recognizes nothing" in result.stderr


def test_a_wrong_name_or_a_huge_log_is_refused():
    result = run("explain", "out-of-bound")
    assert result.returncode == 2
    assert "Did you mean 'out-of-bounds'?" in result.stderr
    with pytest.raises(clforge.UsageError, match="16 MiB"):
        clforge.explain(b" " * (MAX_LOG_BYTES + 1))
