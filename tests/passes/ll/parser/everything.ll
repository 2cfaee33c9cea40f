source_filename = "a;b.py"
%pair = type { %inner, double }  ; used before it is defined
%inner = type <{ i8, i32 }>
%handle = type opaque
$shared = comdat any

@0 = private unnamed_addr constant [5 x i8] c"a;\22\00\FF", align 1
@table = internal constant { ptr, ptr } { ptr @"π \22", ptr getelementptr inbounds (i8, ptr @0, i64 1) }
@outside = external thread_local(localexec) global %pair
@device = internal addrspace(3) global [2 x float] [float 1.5, float 0x7FF8000000000000]

declare i32 @printf(ptr nocapture, ...) #0
declare void @llvm.experimental.noalias.scope.decl(metadata)

define linkonce_odr hidden void @shared() comdat { ret void }

define internal fastcc noundef double @"π \22"(double, ptr align 8 dereferenceable(16) %"1") #1 {
  %2 = fneg fast double %0
  br label %3
3:
  %"\FF" = phi nnan double [ %2, %1 ], [ %later, %3 ]
  %later = tail call fastcc double @"π \22"(double %"\FF", ptr nonnull null) #0
  %n = fptoui double %later to i8
  switch i8 %n, label %3 [
    i8 255, label %"the end"  ; wraps to -1
    i8 1, label %"the end"
  ], !prof !3
"the end":
  ret double -0.0
}

define <2 x i1> @vectors(<2 x double> %v, ptr %p, <2 x i64> %i) {
  %a = insertelement <2 x double> poison, double 1.0e+00, i64 0
  %b = shufflevector <2 x double> %a, <2 x double> %v, <4 x i32> <i32 0, i32 poison, i32 2, i32 3>
  %c = extractelement <4 x double> %b, i32 1
  %d = getelementptr inbounds nuw double, ptr %p, <2 x i64> %i
  %e = fcmp nsz olt <2 x double> %v, splat (double 2.0)
  %f = freeze <2 x i1> %e
  ret <2 x i1> %f
}

define void @memory(ptr %p, ptr %f, i64 %n) {
  %slot = alloca %pair, i64 %n, align 16
  %all = load volatile %pair, ptr %slot, align 8
  %field = extractvalue %pair %all, 0, 1
  %new = insertvalue %pair %all, i32 %field, 0, 1
  %old = atomicrmw volatile add ptr %p, i64 1 monotonic, align 8
  %swap = cmpxchg weak ptr %p, i64 %old, i64 0 syncscope("one") acq_rel acquire, align 8
  %seen = load atomic i64, ptr %p acquire, align 8
  store atomic i64 ptrtoint (ptr @table to i64), ptr %p release, align 8
  fence seq_cst
  store half 0xH3C00, ptr %p
  store x86_fp80 0xK3FFF8000000000000000, ptr %p
  store i128 -170141183460469231731687303715884105728, ptr %p
  store float 0x36A0000000000000, ptr addrspace(3) @device
  %written = call i32 (ptr, ...) @printf(ptr @0, i64 %seen)
  call coldcc void %f(ptr byval(%pair) %slot)
  call void asm sideeffect "nop", "~{memory}"()
  call void @llvm.experimental.noalias.scope.decl(metadata !0)
  unreachable
}

attributes #0 = { nounwind memory(read, argmem: readwrite) }
attributes #1 = { noinline alignstack=16 "key"="a } b" }
!0 = !{!1}
!1 = distinct !{!1, !2, !"; not a comment"}  ; a comment
!2 = distinct !{!2}
!3 = !{!"branch_weights",
       i32 1, i32 2, i32 3}
