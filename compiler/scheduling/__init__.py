"""Schedule: decides for a whole model what stays in SRAM and what is prefetched, and maps each layer."""
