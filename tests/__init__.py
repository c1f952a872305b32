"""A regular package, so that no other folder named tests on a kernel's path is taken for this one."""
