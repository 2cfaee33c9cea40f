; LLVM would replace `x` by 1 under the test, and the select by `minnum`.
; CHECK: fcmp oeq double %x
; CHECK: fmul double {{%x, %y|%y, %x}}
; CHECK: fcmp fast olt double
; CHECK-NOT: minnum
; CHECK-NOT: revertase.fcmp
define i32 @f(ptr %memory, i64 %a, i64 %b) {
entry:
  %p = getelementptr double, ptr %memory, i64 1
  %x = load double, ptr %memory
  %y = load double, ptr %p
  %is.one = fcmp oeq double %x, 1.0
  br i1 %is.one, label %at.one, label %elsewhere
at.one:
  %product = fmul double %x, %y
  store double %product, ptr %memory
  ret i32 0
elsewhere:
  %less = fcmp fast olt double %x, %y
  %least = select fast i1 %less, double %x, double %y
  store double %least, ptr %p
  ret i32 0
}
