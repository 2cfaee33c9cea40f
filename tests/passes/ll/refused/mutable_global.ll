; RUN: activity x,out
; CHECK: this store: it writes active data to memory that is not the kernel's
@state = global double 0.0
define i32 @f(ptr %x, ptr %out) {
  %a = load double, ptr %x
  store double %a, ptr @state
  ret i32 0
}
