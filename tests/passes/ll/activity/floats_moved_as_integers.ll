; An integer load of an active double, and an untyped copy of one, both carry its derivative.
; RUN: types x,out
; CHECK: stack slot#{{\d+}} holds double at +0
; CHECK: carries double {{.*}}%bits = load i64
; CHECK: carries opaque {{.*}}%sign = lshr
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)
define i32 @f(ptr %x, ptr %out) {
  %slot = alloca double
  call void @llvm.memcpy.p0.p0.i64(ptr %slot, ptr %x, i64 8, i1 false)
  %bits = load i64, ptr %slot
  %sign = lshr i64 %bits, 63
  store i64 %bits, ptr %out
  ret i32 0
}
