"""Patterns for the symbols of OpenCL's and HIP's builtins."""

LOCAL_ID = r"_Z12get_local_idj|__ockl_get_local_id"
LOCAL_SIZE = r"_Z14get_local_sizej|__ockl_get_local_size"
BARRIERS = (
    r"_Z\d+(?:barrier|work_group_|async_work_group_|wait_group_events)|llvm\.amdgcn\.s\.barrier|__ockl_wgred"
)
# The second argument of each is a lane, or a distance between lanes. HIP's also take a width, and may take a mask.
SHUFFLES = r"llvm\.amdgcn\.readlane|_Z\d+(?:sub_group_(?:broadcast|shuffle)|__shfl)"
FLAGGED_BARRIERS = r"_Z7barrier|_Z18work_group_barrier"
FENCE_FLAGS = {"local": 1, "global": 2}
