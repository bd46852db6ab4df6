name: stored
models:
- {name: alexnet, model: alexnet, weight: 2.0, requests_per_s: 100.0}
- {name: squeezenet1_0, model: squeezenet1_0, input: 1x3x96x96, weight: 1.0, requests_per_s: 50.0}
hardware: {array_rows: 32, array_cols: 32, arrays_per_core: 1, cores: 1, vector_lanes: 64,
  dataflow: ws, sram_kib: 1024, dram_gb_s: 16.0, clock_mhz: 1000.0, dtype: int8, overlap_weight_load: true,
  overlap_drain: true, weight_rows_per_cycle: 1.0, accumulator_kib: 0, array_efficiency: 1.0,
  vector_efficiency: 1.0, special_op_cycles: 2.0, launch_ns: 200.0, start_ns: 0.0,
  dram_type: ddr, dram_efficiency: 0.9, dram_latency_ns: 100.0, dram_burst_bytes: 32,
  dram_run_gap_bytes: 8.0, host_gb_s: 8.0, host_latency_ns: 10000.0, fuse_elementwise: true,
  keep_activations: true, prefetch_weights: true, concat_in_place: true, fuse_attention: true,
  tile_attention: true, halo_reads: true, vector_depthwise: true, pack_thin_layers: true,
  double_buffer: true, reuse_tiles: true, stream_operands: true, resident_share: 0.9,
  mac_pj: null, vector_op_pj: null, sram_pj_per_byte: null, dram_pj_per_byte: null,
  static_w_per_mm2: null, mac_um2: null, vector_lane_um2: null, sram_mm2_per_mib: null,
  dram_mm2_per_gb_s: null}
space:
  array_size: [16, 32, 64]
  sram_kib: [256, 1024]
  dram_gb_s: [4.0, 16.0]
  dataflow: [ws, os]
minimize: [p99_latency_s, energy_j]
limits: {area_mm2: 3.5, alexnet.latency_s: 0.02}
combine: mean
sampler: random
trials: 8
seed: 0
pair_timeout_s: 300.0
serving: {policy: fifo, max_batch: 1, max_wait_s: 0.0, requests: 20000}
resolved:
  format: 1
  versions: {npu-dse: 0.1.0 (code 6ceec53b08b3), python: 3.11.7, mlflow: 3.18.2, numba: 0.68.1,
    numpy: 2.4.6, optuna: 5.1.0, ray: 2.61.0, scipy: 1.17.1, torch: 2.14.1, torchvision: 0.29.1,
    transformers: 5.27.1}
  workloads:
    alexnet: [035d2a17a7397d1c18f3c0879e156f2c7d7a9f220c5bf3568afec1ade6e1b8c6]
    squeezenet1_0: [38209d50b6c6711954805277cc81e63527ab8adc2ef330f73aa210719ea769cf]
