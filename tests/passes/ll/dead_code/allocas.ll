declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)

; CHECK-NOT: %dead
; CHECK: store double %x, ptr %read
; CHECK-NOT: %dead
; CHECK: store double %x, ptr %escapes
; CHECK-NOT: %dead
define double @f(double %x, ptr %out) {
  %dead = alloca [2 x ptr]
  %read = alloca double
  %escapes = alloca double
  call void @llvm.memset.p0.i64(ptr %dead, i8 0, i64 16, i1 false)
  %dead.field = getelementptr ptr, ptr %dead, i64 1
  store ptr %read, ptr %dead.field
  %dead.load = load ptr, ptr %dead
  store double %x, ptr %read
  store double %x, ptr %escapes
  store ptr %escapes, ptr %out
  %y = load double, ptr %read
  ret double %y
}
