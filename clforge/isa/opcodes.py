"""Classifies opcodes by the operands that they write. An opcode in no class is unknown."""

import re
from functools import cache
from typing import Literal

type OpcodeClass = Literal["no_result", "result", "accumulate", "carry", "swap", "atomic", "compare_exec"]

_TYPE = r"(?:_(?:[biuf]|bf|fp|iu)\d+)*"
_ATOMIC = r"""
    (?:pk_)?add | sub | rsub | c(?:ond_)?sub | sub_clamp | inc | dec | and | or | xor | mskor
  | [suf]?m(?:in|ax)(?:_num)? | swap | f?cmpswap | ordered_add | cmpst(?:ore)?
"""
_ACCESS = r"""
    (?:_(?:dword(?:x\d+)?|[su]?byte|[su]?short|[biu]\d+|d16|hi|format|xy?z?w?|addtid|tr|2addr|stride64|mip|pck|sgn))*
"""
# The first pattern that matches, followed by any type suffixes, decides.
_PATTERNS: tuple[tuple[OpcodeClass, str], ...] = (
    ("compare_exec", r"v_cmpx_[a-z]+"),
    ("swap", r"v_swap | v_permlane(?:16|32)_swap"),
    ("atomic", rf"(?:s|s_buffer|buffer|flat|global|image)_atomic_(?:{_ATOMIC})(?:_x2|_flt|_u?int)?"),
    (
        "no_result",
        rf"""
        s_(?: cmpk?_[a-z]+ | bitcmp[01] | branch | cbranch_(?:scc[01]|vccn?z|execn?z|cdbg\w+) | setpc
            | endpgm(?:_saved|_ordered_ps_done)? | code_end | trap | sethalt | setkill | nop | clause | delay_alu
            | waitcnt(?:_\w+)? | wait_\w+ | barrier(?:_\w+)? | sleep(?:_var)? | wakeup(?:_barrier)? | setprio
            | sendmsg(?:halt)? | setreg(?:_imm32)? | denorm_mode | round_mode | version | ttracedata(?:_imm)?
            | (?:in|de)cperflevel | [id]cache_\w+ | gl1_inv | atc_probe(?:_buffer)? | inst_prefetch
            | set_inst_prefetch_distance | (?:buffer_)?prefetch_\w+ | set_gpr_idx_(?:on|off|idx) | singleuse_vdst )
      | v_(?: nop | pipeflush | clrexcp | illegal )
      | (?:s|s_buffer|s_scratch|t?buffer|flat|global|scratch|image)_store{_ACCESS}
      | (?:global|scratch)_load_lds{_ACCESS} | buffer_store_lds_dword
      | (?:buffer|global)_(?: wbinv\w* | inv(?:l2)? | wb(?:l2)? | gl[01]_inv )
      | ds_(?: (?:write|store)(?:2|2st64)?{_ACCESS} | (?:{_ATOMIC}|write)(?:_src2)? | gws_\w+ | nop )
      | exp(?:ort)?
        """,
    ),
    (
        "accumulate",
        r"""
        s_(?: addk(?:_co)? | mulk | cmovk? | bitset[01] | fmac )
      | v_(?: (?:pk_)?f?mac(?:_legacy|_dx9_zero)? | dot[248](?:c|acc) | smfmac_\w+ | swmmac_\w+ | cvt_pkaccum
            | interp_p2(?=_f32) )
        """,
    ),
    (
        "carry",
        r"""
        v_(?: (?:add|sub|subrev)_co(?:_ci)? | (?:addc|subb|subbrev)(?:_co)? | div_scale
            | mad(?:_co)?(?=_[iu]64_[iu]32) )
        """,
    ),
    (
        "result",
        rf"""
        s_(?: mov | movk | movrel[sd] | cselect | (?:add|sub)(?:_co|_co_ci|_nc)? | addc | subb | mul(?:_hi)? | not
            | abs(?:diff)? | m(?:in|ax)(?:_num|imum)?
            | (?:n?and|n?or|xn?or|(?:and|or)(?:n[12]|_not[01]))(?:_saveexec|_wrexec)?
            | lsh[lr] | ashr | lshl[1-4]_add | bf[em] | brev | bcnt[01] | ff[01] | flbit | cl[sz] | ctz | sext
            | bitreplicate | quadmask | wqm | pack_[lh][lh] | getpc | swappc | call | getreg | mem(?:real)?time
            | sendmsg_rtn | get_barrier_state | get_waveid_in_workgroup | cvt(?:_hi|_pk_rtz)? | ceil | floor | trunc
            | rndne | fma[am]k )
      | v_(?:pk_|s_)?(?: mov | movrel(?:s|d|sd) | accvgpr_(?:mov|read|write) | (?:read|readfirst|write)lane | cndmask
            | (?:add|sub|subrev)(?:_nc)? | add3 | add_lshl | lshl_(?:add|or) | and_or | xad | and | x?or3? | xnor | not
            | bitop3 | (?:lshl|lshr|ashr)(?:rev)? | ashr_pk | alignb(?:it|yte) | bf[eim] | bfrev | bcnt
            | mbcnt_(?:lo|hi) | ffb[hl] | cl[sz] | ctz | perm | permlanex?16(?:_var)? | permlane64 | pack | sat_pk
            | lerp | prng | (?:m|q|mq)?sad(?:_hi|_pk)? | mul(?:_lo|_hi|_legacy|_dx9_zero)? | mullit
            | (?:mad|fma)(?:[am]k|_legacy|_dx9_zero|_mix(?:lo|hi)?)? | dot[248] | mfma_\w+ | wmma_\w+
            | (?:min|max|med|minmax|maxmin)3?(?:_num)? | (?:m(?:in|ax)imum){{1,2}}3? | cmp_[a-z]+ | cvt_\w+
            | ceil | floor | trunc | rndne | fract | frexp_(?:exp|mant) | ldexp | rcp(?:_iflag)? | rsq | sqrt
            | (?:exp|log)(?:_legacy)? | sin | cos | trig_preop | div_fixup(?:_legacy)? | div_fmas | cube(?:id|ma|sc|tc)
            | interp_\w+ | screen_partition_4se )
      | (?:s|s_buffer|s_scratch|t?buffer|flat|global|scratch|image|image_msaa)_load{_ACCESS}
      | image_(?: (?:sample|gather4h?)(?:_\w+)? | get_(?:lod|resinfo) | bvh(?:64)?_intersect_ray )
      | ds_(?: (?:read|load)(?:2|2st64)?{_ACCESS} | \w+_rtn | b?permute(?:_fi)? | swizzle | append | consume
             | ordered_count )
      | l?ds_(?:direct|param)_load
        """,
    ),
)


@cache
def _compile_patterns() -> list[tuple[OpcodeClass, re.Pattern[str]]]:
    return [(name, re.compile(f"(?:{pattern}){_TYPE}", re.VERBOSE)) for name, pattern in _PATTERNS]


@cache
def classify_opcode(opcode: str) -> OpcodeClass | None:
    return next((name for name, pattern in _compile_patterns() if pattern.fullmatch(opcode)), None)
