; Each side of a branch fills the array, so a read at any index sees its own iteration's values.
; CHECK: independent
; CHECK-NEXT: tmp: scratch of 64 bytes{{$}}
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)
define i32 @f(ptr %x, ptr %out, ptr %indices, i64 %n) {
entry:
  %tmp = alloca [8 x double]
  br label %loop
loop:
  %i = phi i64 [ 0, %entry ], [ %next, %use ]
  %odd = trunc i64 %i to i1
  br i1 %odd, label %clear, label %copy
clear:
  call void @llvm.memset.p0.i64(ptr %tmp, i8 0, i64 64, i1 false)
  br label %use
copy:
  call void @llvm.memcpy.p0.p0.i64(ptr %tmp, ptr %x, i64 64, i1 false)
  br label %use
use:
  %slot = getelementptr i64, ptr %indices, i64 %i
  %index = load i64, ptr %slot
  %from = getelementptr double, ptr %tmp, i64 %index
  %v = load double, ptr %from
  %to = getelementptr double, ptr %out, i64 %i
  store double %v, ptr %to
  %next = add nuw nsw i64 %i, 1
  %more = icmp slt i64 %next, %n
  br i1 %more, label %loop, label %done
done:
  ret i32 0
}
