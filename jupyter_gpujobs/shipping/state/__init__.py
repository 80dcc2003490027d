"""The state of the kernel's modules: what the notebook did to it, and doing the same in a job."""
