; %carried and the results only feed one another.
; CHECK: define internal void @even(ptr nonnull %out)
; CHECK: call void @odd(ptr align 8 %out)
; CHECK-NOT: fmul
; CHECK: define internal void @odd(ptr %out)
; CHECK: define void @entry(double %x, ptr %out)
; CHECK-NEXT: :
; CHECK-NEXT: call void @even(ptr %out)
define internal noundef double @even(double noundef %carried, ptr nonnull %out) {
  %next = fmul double %carried, 2.0
  %r = call fast noundef double @odd(double noundef %next, ptr align 8 %out), !fpmath !0
  ret double %r
}

define internal double @odd(double %carried, ptr %out) {
  store double 1.0, ptr %out
  %r = call double @even(double %carried, ptr %out)
  %sum = fadd double %r, %carried
  ret double %sum
}

define void @entry(double %x, ptr %out) {
  %y = fneg double %x
  %r = call double @even(double %y, ptr %out)
  ret void
}
!0 = !{float 2.5}
