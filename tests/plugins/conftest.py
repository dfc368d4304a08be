import importlib.util

# Only the environment that ./dev vllm makes has what these import.
collect_ignore_glob = [] if importlib.util.find_spec("vllm") else ["test_vllm_*", "test_sglang*"]
