declare double @pure(double) nounwind willreturn memory(read)
declare double @may_hang(double) nounwind memory(none) "willreturn"
declare double @writes(double) nounwind willreturn memory(read, errnomem: write)
declare double @unknown(double)

; CHECK: define
; CHECK-NOT: %dead
; CHECK-COUNT-5: %kept
define void @f(double %x, ptr %p, i1 %again) {
entry:
  %dead.call = call double @pure(double %x)
  %dead.load = load double, ptr %p
  %kept.1 = call double @may_hang(double %x)
  %kept.2 = call double @writes(double %x)
  %kept.3 = call double @unknown(double %x)
  %kept.4 = load volatile double, ptr %p
  %kept.5 = call double %p()
  br label %loop
loop:
  %dead.phi = phi double [ 0.0, %entry ], [ %dead.next, %loop ]
  %dead.next = fadd double %dead.phi, %x
  br i1 %again, label %loop, label %exit
exit:
  ret void
}
