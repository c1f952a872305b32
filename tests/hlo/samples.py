"""Modules that between them hold every form of syntax and every shape rule."""

DUMP = r"""HloModule jit_step, is_scheduled=true, input_output_alias={ {0}: (0, {}, may-alias) }, entry_computation_layout={(f32[8,128]{1,0:T(8,128)})->(f32[8,128]{1,0}, /*index=1*/f32[8]{0})}, frontend_attributes={xla.sdy.meshes={mesh = #sdy.mesh<["x"=2]>}}

FileNames
1 "/home/zo\303\253/train.py"
2 "/env/lib/site-packages/flax/linear.py"

FunctionNames
1 "step"
2 "__call__"

FileLocations
1 {file_name_id=1 function_name_id=1 line=12 end_line=12 column=4 end_column=9}
2 {file_name_id=2 function_name_id=2 line=270 end_line=270 column=4 end_column=9}

StackFrames
1 {file_location_id=1 parent_frame_id=1}
2 {file_location_id=2 parent_frame_id=2}

%sum.1 (a: f32[], b: f32[]) -> f32[] {
  %b = f32[] parameter(1)
  %a = f32[] parameter(0)
  ROOT %add.2 = f32[] add(f32[] %a, f32[] %b), metadata={op_name="größe // {" source_file="old.py" source_line=7}
}

%fused (p: f32[8,128]) -> f32[8] {
  %p = f32[8,128]{1,0:T(8,128)S(1)} parameter(0), sharding={devices=[2,1]<=[2]}
  %zero = f32[] constant(-0)
  ROOT %r = f32[8]{0} reduce(f32[8,128]{1,0} %p, /*index=1*/f32[] %zero),
    dimensions={1}, to_apply=%sum.1, metadata={op_name="jit(step)/reduce_sum" stack_frame_id=2}
}, execution_thread="main"

ENTRY %main (x: f32[8,128]) -> (f32[8,128], f32[8]) {
  %x = f32[8,128]{1,0} parameter(0)
  %f = f32[8]{0} fusion(%x), kind=kInput, calls=%fused, backend_config={"queue":"0","tile":{"sizes":[1,2]}}
  %old = f32[8]{0} custom-call(%f), custom_call_target="old", backend_config="{\"alpha\":0.5}", literal=s32[2] {1, 2}
  %ffi = f32[8]{0} custom-call(%old), custom_call_target="ffi", backend_config={lower = true, uplo = 76 : ui8}
  %all = f32[8]{0} all-reduce(%ffi), replica_groups=[2,2]<=[2,2]T(1,0), to_apply=%sum.1, control-predecessors={%f}
  %mesh = f32[8]{0} all-reduce(%all), replica_groups=mesh['a'=2,'b'=2] {'a'}, to_apply=%sum.1
  %start = (f32[8,128]{1,0}, f32[8,128]{1,0}, u32[]{:S(2)}) copy-start(%x)
  %done = f32[8,128]{1,0} copy-done(%start)
  ROOT %t = (f32[8,128]{1,0}, f32[8]{0}) tuple(%done, %mesh)
}
"""  # noqa: E501

HELPERS = """
sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }
less { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = pred[] compare(a, b), direction=LT, type=TOTALORDER }
twice { a = f32[4,6] parameter(0)  ROOT c = f32[4,6] add(a, a) }
running { a = f32[4] parameter(0)  b = f32[4] parameter(1)  c = add(a, b)  ROOT d = tuple(c, c) }
pairs {
  a = f32[] parameter(0)  b = f32[] parameter(1)  c = f32[] parameter(2)  d = f32[] parameter(3)
  e = add(a, d)  ROOT f = tuple(e, c)
}
never { a = f32[4,6] parameter(0)  ROOT c = pred[] constant(false) }
"""

OPERANDS = """
  x = f32[4,6]{0,1} parameter(0)  p = s32[4,1] parameter(1)  n = s32[] parameter(2)
  v = f32[4] constant({1, -0, inf, nan})  one = f32[] constant(1.5)  yes = pred[] constant(true)
"""

INSTRUCTIONS = (
    "r = s8[3,2] iota(), iota_dimension=1",
    "r = (c64[2], (u64[], pred[1,2])) constant(({(1, -2), (inf, 0)}, (18446744073709551615, {{true, false}})))",
    "r = f32[4,6] clamp(one, x, x)",
    "r = f32[4,6] select(yes, x, x)",
    "r = c64[4] complex(v, v)",
    "r = bf16[4] convert(v)",
    "r = s32[4,1] shift-left(p, p)",
    "r = u8[4,4] bitcast-convert(v)",
    "r = f32[4] reduce-precision(v), exponent_bits=5, mantissa_bits=2",
    "r = f32[4] map(v, v), dimensions={0}, to_apply=sum",
    "r = f32[6,2,4] broadcast(x), dimensions={2,0}",
    "r = f32[2,12] reshape(x)",
    "r = s32[3,8]{0,1} bitcast(x)",
    "r = f32[6,4] transpose(x), dimensions={1,0}",
    "r = f32[4,6] reverse(x), dimensions={1}",
    "r = f32[2,3] slice(x), slice={[1:3], [0:6:2]}",
    "r = f32[2,3] dynamic-slice(x, n, n), dynamic_slice_sizes={2,3}",
    "u = f32[4,1] convert(p)  r = f32[4,6] dynamic-update-slice(x, u, n, n)",
    "r = f32[8,6] pad(x, one), padding=-1_2_1x0_0_0",
    "r = f32[4,12] concatenate(x, x), dimensions={1}",
    "r = f32[4] reduce(x, one), dimensions={1}, to_apply=sum",
    "r = f32[3,5] reduce-window(x, one), window={size=2x3 stride=1x2 pad=0_0x1_1 lhs_dilate=1x2 rhs_dilate=1x2}, "
    "to_apply=sum",
    "r = f32[6] dot(x, v), lhs_contracting_dims={0}, rhs_contracting_dims={0}",
    "r = f32[4] dot(x, x), lhs_batch_dims={0}, rhs_batch_dims={0}, lhs_contracting_dims={1}, rhs_contracting_dims={1}",
    "i = f32[2,2,6] reshape(x)  k = f32[2,1,2] reshape(v)  r = f32[2,2,7] convolution(i, k), "
    "window={size=2 pad=1_1 rhs_reversal=1}, dim_labels=bf0_oi0->bf0, feature_group_count=2",
    "r = f32[4,2] gather(x, p), offset_dims={1}, collapsed_slice_dims={}, start_index_map={1}, "
    "operand_batching_dims={0}, start_indices_batching_dims={0}, index_vector_dim=1, slice_sizes={1,2}",
    "r = f32[4,6] scatter(x, p, x), update_window_dims={1}, inserted_window_dims={0}, "
    "scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=sum",
    "s = f32[2,2] reshape(v)  r = f32[4,6] select-and-scatter(x, s, one), window={size=2x3 stride=2x3}, "
    "select=less, scatter=sum",
    "r = f32[4,6] sort(x), dimensions={0}, is_stable=true, to_apply=less",
    "t = (f32[4,2], s32[4,2]) topk(x), k=2, largest=false  r = s32[4,2] get-tuple-element(t), index=1",
    "s = f32[2,2] reshape(v)  r = f32[2,2] cholesky(s), lower=true",
    "s = f32[2,2] reshape(v)  t = f32[2,12] reshape(x)  r = f32[2,12] triangular-solve(s, t), left_side=true",
    "s = c64[4,4] fft(x), fft_type=RFFT, fft_length={4,6}  r = f32[4,7] fft(s), fft_type=IRFFT, fft_length={7}",
    "s = u64[3] constant({1, 2, 3})  r = (u64[3], u16[3,5]) rng-bit-generator(s), algorithm=rng_philox",
    "r = (f32[4,6], f32[4]) scan(x, v), dimensions={1}, num_carries=1, is_associative=true, to_apply=running",
    "r = (f32[4,6], f32[4]) scan(x, v), dimensions={1}, num_carries=1, is_reverse=true, to_apply=running",
    "r = (f32[4,6], f32[4,6]) scatter(x, x, p, x, x), update_window_dims={1}, inserted_window_dims={0}, "
    "scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=pairs",
    "r = (f32[4,6], f32[4], f32[4]) batch-norm-training(x, v, v), epsilon=0.001, feature_index=0",
    "r = f32[4,6] while(x), condition=never, body=twice",
    "r = f32[4,6] conditional(n, x, x), branch_computations={twice, twice}",
    "r = f32[4,6] conditional(yes, x, x), true_computation=twice, false_computation=twice",
    "c = f32[4,6] call(x), to_apply=twice  r = f32[4,6] fusion(c), kind=kLoop, calls=twice",
)


def module_around(instructions):
    return f"HloModule m{HELPERS}ENTRY main {{{OPERANDS}  {instructions}\n}}\n"
