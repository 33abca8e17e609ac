"""UNet++ (Zhou et al. 2018) on patches: the paper's networks, and a joint one."""
