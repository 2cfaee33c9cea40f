; RUN: activity x,out
; CHECK: the call to `lookup`: it is external code with no rule
declare double @lookup(double)
define i32 @f(ptr %x, ptr %out) {
  %a = load double, ptr %x
  %b = call double @lookup(double %a)
  store double %b, ptr %out
  ret i32 0
}
