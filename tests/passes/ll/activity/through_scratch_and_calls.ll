; Activity flows through constant scratch space and a call, but not into a comparison.
; RUN: activity x,out
; CHECK: argument scratch#1 is active
; CHECK-NOT: argument data
; CHECK: active (from x) {{.*}}%a = load
; CHECK: inactive (not varied) {{.*}}%k = load
; CHECK: inactive (not useful) {{.*}}%compared = fadd
; CHECK: active (from x) {{.*}}%b = load
; CHECK: active (from x) {{.*}}%product = fmul
define internal void @scale(double %a, double %k, ptr %to) {
  %product = fmul double %a, %k
  store double %product, ptr %to
  ret void
}
define i32 @f(ptr %x, ptr %scratch, ptr %data, ptr %out) {
  %a = load double, ptr %x
  %k = load double, ptr %data
  %compared = fadd double %a, 1.0
  %test = fcmp ogt double %compared, 0.0
  call void @scale(double %a, double %k, ptr %scratch)
  %b = load double, ptr %scratch
  %result = select i1 %test, double %b, double 0.0
  store double %result, ptr %out
  ret i32 0
}
