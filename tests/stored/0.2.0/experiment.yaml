name: stored
models:
- {name: alexnet, model: alexnet, weight: 2.0, requests_per_s: 30.0, arrivals: periodic}
- {name: keyword, model: ds_cnn, weight_dtype: int4, weight: 1.0, requests_per_s: 50.0,
  arrivals: poisson}
- {name: chat, model: gpt2, layers: 1, kv_dtype: int8, weight: 1.0, prompt_tokens: 40,
  output_tokens: 8}
- {name: traced, model: gpt2, layers: 1, batch: 4, weight: 1.0, trace: /tmp/npu-dse/trace.csv}
hardware: {array_rows: 32, array_cols: 32, arrays_per_core: 1, cores: 1, vector_lanes: 64,
  dataflow: ws, sram_kib: 1024, dram_gb_s: 16.0, clock_mhz: 1000.0, dtype: int8, weight_dtype: null,
  activation_dtype: null, kv_dtype: null, weight_sparsity: none, overlap_weight_load: true,
  overlap_drain: true, weight_rows_per_cycle: 1.0, block_cycles: 0.0, block_cycles_per_col: 0.0,
  tile_cycles: 8.0, overlap_tiles: true, narrow_tile_slowdown: 1.0, strided_slowdown: 1.0,
  input_buffer_kib: 0, weight_buffer_kib: 0, accumulator_kib: 0, input_buffer_share: 1.0,
  weight_buffer_share: 1.0, accumulator_share: 1.0, ping_pong_buffers: false, results_in_place: false,
  sram_bytes_per_cycle: 0.0, array_efficiency: 1.0, vector_efficiency: 1.0, special_op_cycles: 2.0,
  attention_score_cycles: 0.0, attention_start_ns: 0.0, launch_ns: 200.0, start_ns: 0.0,
  dram_type: lpddr4x, dram_channels: null, dram_gib: null, weight_compression: 1.0,
  dram_efficiency: 0.9, dram_input_share: 1.0, dram_weight_share: 1.0, dram_output_share: 1.0,
  dram_latency_ns: 100.0, dram_burst_bytes: 32, dram_run_gap_bytes: 8.0, dma_runs_in_flight: 16,
  dma_run_ns: 0.0, dma_transfer_ns: 0.0, host_gb_s: 8.0, host_latency_ns: 10000.0,
  noc_gb_s: null, noc_latency_ns: 20.0, fuse_elementwise: true, keep_activations: true,
  prefetch_weights: true, concat_in_place: true, fuse_attention: true, tile_attention: true,
  skip_masked_tiles: true, halo_reads: true, strided_reads: true, image_layout: channels_last,
  vector_depthwise: true, pack_thin_layers: true, fuse_layers: true, write_sums: false,
  double_buffer: true, reuse_tiles: true, stream_operands: true, square_tiles: false,
  split_reduction: true, share_loads: true, resident_share: 0.9, chips: 1, link_gb_s: 50.0,
  link_efficiency: 1.0, link_latency_ns: 1000.0, link_topology: ring, tensor_parallel: null,
  pipeline_parallel: null, expert_parallel: null, overlap_collectives: true, host_step_ns: 0.0,
  static_cache: false, process_nm: 16, voltage_v: null, reticle_mm2: 858.0, mac_pj: null,
  vector_op_pj: null, sram_pj_per_byte: null, sum_pj_per_byte: null, dram_pj_per_byte: null,
  static_w_per_mm2: null, clock_pj_per_mm2: null, mac_um2: null, sparse_cell_share: null,
  vector_lane_um2: null, sram_mm2_per_mib: null, dram_mm2_per_gb_s: null, control_mm2: null,
  wiring_share: null, noc_mm2_per_gb_s: null, noc_pj_per_byte: null, wafer_usd: null,
  dram_usd_per_gib: null, link_mm2_per_gb_s: null, link_pj_per_byte: null, link_usd_per_gb_s: null}
space:
  array_size: [16, 32, 64]
  cores: [1, 2]
  chips: [1, 2]
  memory:
  - {dram_type: lpddr4x, dram_channels: 2}
  - {dram_type: lpddr5x, dram_channels: 2}
  chat.batch: [1, 2]
metrics: {tokens_per_usd: chat.tokens_per_s / cost_usd}
minimize: [alexnet.latency_s]
maximize: [tokens_per_usd]
constraints: [array_size * cores <= 64, traced.p99_ttft_s <= 1 s]
limits: {}
combine: mean
sampler: auto
trials: 8
stop_at_gap: 0.01
seed: 0
batch_size: 4
pair_timeout_s: 300.0
serving: {policy: fifo, max_batch: 1, max_wait_s: 0.0, requests: 200}
resolved:
  format: 2
  versions: {npu-dse: 0.2.0 (code 6a44a5c417f2), python: 3.11.7, mlflow: 3.19.0, numba: 0.68.1,
    numpy: 2.4.6, optuna: 5.1.0, ray: 2.61.0, scipy: 1.17.1, torch: 2.14.1, torchvision: 0.29.1,
    transformers: 5.27.1}
  workloads:
    alexnet: [035d2a17a7397d1c18f3c0879e156f2c7d7a9f220c5bf3568afec1ade6e1b8c6]
    keyword: [6fad4173fc3b8cbc8f6dd7e3d605f73197ee52626c1627d56f53544ef48e303e]
    chat: [cb7fbb5d1641adb7a4a5cea4b2a86e80c675e0b24d5e0e3bcd2144b95ef3fbda]
    traced: [cb7fbb5d1641adb7a4a5cea4b2a86e80c675e0b24d5e0e3bcd2144b95ef3fbda, fac6dfdf45b303cb61a6efa09fb7e0e7e768967abc48e91058f8b0a87292decb]
