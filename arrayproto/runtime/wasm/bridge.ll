; What wasmtime and the threads' driver need of each other. None of it can be Python, which would
; hold the GIL for every tile and lose a KeyboardInterrupt. runtime.py fills in the constants.

@kernel = constant [3 x ptr] [ptr @run_box, ptr @call_numpy, ptr @new_memory]

%Raw = type [2 x i64] ; wasmtime_val_raw_t
%Extern = type { i8, [7 x i64] } ; wasmtime_extern_t, with room to spare

declare ptr @wasmtime_store_new(ptr, ptr, ptr)
declare ptr @wasmtime_store_context(ptr)
declare void @wasmtime_store_delete(ptr)
declare ptr @wasmtime_instance_pre_instantiate(ptr, ptr, ptr, ptr)
declare i8 @wasmtime_instance_export_nth(ptr, ptr, i64, ptr, ptr, ptr)
declare ptr @wasmtime_func_call_unchecked(ptr, ptr, ptr, i64, ptr)

; A kernel, as the driver calls it. The frame starts with the engine and the linked module.
; Each call has a store of its own, which takes microseconds and leaves threads nothing to share.
define internal i64 @run_box(ptr %preamble, ptr %box, ptr %scratch, ptr %take_status) nounwind {
entry:
  %instance = alloca [4 x i64]
  %name = alloca ptr
  %name_length = alloca i64
  %export = alloca %Extern
  %values = alloca [3 x %Raw], align 16
  %trap_at = alloca ptr
  store ptr null, ptr %trap_at
  %module_at = getelementptr ptr, ptr %preamble, i64 1
  %frame = getelementptr ptr, ptr %preamble, i64 2
  %engine = load ptr, ptr %preamble
  %module = load ptr, ptr %module_at
  %store = call ptr @wasmtime_store_new(ptr %engine, ptr null, ptr null)
  %context = call ptr @wasmtime_store_context(ptr %store)
  %refusal = call ptr @wasmtime_instance_pre_instantiate(ptr %module, ptr %context, ptr %instance, ptr %trap_at)
  %early_trap = load ptr, ptr %trap_at
  %started = icmp eq ptr %refusal, %early_trap ; both are null
  br i1 %started, label %run, label %finish

run:
  %found = call i8 @wasmtime_instance_export_nth(ptr %context, ptr %instance, i64 0, ptr %name, ptr %name_length, ptr %export)
  %function = getelementptr %Extern, ptr %export, i64 0, i32 1
  %second = getelementptr %Raw, ptr %values, i64 1
  %third = getelementptr %Raw, ptr %values, i64 2
  store ptr %frame, ptr %values
  store ptr %box, ptr %second
  store ptr %scratch, ptr %third
  %error = call ptr @wasmtime_func_call_unchecked(ptr %context, ptr %function, ptr %values, i64 3, ptr %trap_at)
  %trap = load ptr, ptr %trap_at
  %ran = icmp eq ptr %error, %trap
  %set_aside = load i64, ptr %values
  %recent = call i32 %take_status()
  %wide_recent = zext i32 %recent to i64
  %errors = or i64 %set_aside, %wide_recent
  br i1 %ran, label %succeed, label %finish

succeed:
  br label %finish

finish:
  %status = phi i64 [ %errors, %succeed ], [ ${FAILED}, %entry ], [ ${FAILED}, %run ]
  call void @wasmtime_store_delete(ptr %store)
  ret i64 %status
}

; The import numpy.loop, which takes a loop's three pointers, its arrays, its length and its strides.
; It returns the floating-point status from before, which some loops clear.
define internal ptr @call_numpy(ptr %take_status, ptr %caller, ptr %values, i64 %count) nounwind {
  %arrays_at = getelementptr %Raw, ptr %values, i64 1
  %length_at = getelementptr %Raw, ptr %values, i64 2
  %strides_at = getelementptr %Raw, ptr %values, i64 3
  %loop = load ptr, ptr %values
  %arrays = load ptr, ptr %arrays_at
  %length = load ptr, ptr %length_at
  %strides = load ptr, ptr %strides_at
  %context_at = getelementptr ptr, ptr %loop, i64 1
  %extra_at = getelementptr ptr, ptr %loop, i64 2
  %function = load ptr, ptr %loop
  %context = load ptr, ptr %context_at
  %extra = load ptr, ptr %extra_at
  %status = call i32 %take_status()
  %wide_status = zext i32 %status to i64
  store i64 %wide_status, ptr %values
  %outcome = call i32 %function(ptr %context, ptr %arrays, ptr %length, ptr %strides, ptr %extra)
  ret ptr null
}

; Every linear memory is the address space of the process. It owns nothing, and never grows.
define internal ptr @new_memory(ptr %unused, ptr %request, ptr %memory) nounwind {
  store [4 x ptr] [ptr null, ptr @locate_memory, ptr @grow_memory, ptr null], ptr %memory
  ret ptr null
}

define internal ptr @locate_memory(ptr %unused, ptr %size, ptr %capacity) nounwind {
  store i64 ${MEMORY_BYTES}, ptr %size
  store i64 ${MEMORY_BYTES}, ptr %capacity
  ret ptr inttoptr (i64 ${ORIGIN} to ptr)
}

define internal ptr @grow_memory(ptr %unused, i64 %size) nounwind {
  ret ptr null
}
